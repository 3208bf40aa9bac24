// Written by scripts/fit_polynomials.py. Each error is relative to the whole function, before rounding.

#pragma for float 1

// exp(x) = 1 + x + x^2 P(x). Error 2^-26.1.
static T exp_tail(T x) {
    T p = 0x1.6b6536p-10f;
    p = mad(p, x, 0x1.1228ccp-7f);
    p = mad(p, x, 0x1.555722p-5f);
    p = mad(p, x, 0x1.5554aep-3f);
    p = mad(p, x, 0x1.fffffep-2f);
    return p;
}

// log(1 + x) = x + x^2 P(x). Error 2^-27.7.
static T log_tail(T x) {
    T p = -0x1.325544p-4f;
    p = mad(p, x, 0x1.06ba7ap-3f);
    p = mad(p, x, -0x1.0fa71cp-3f);
    p = mad(p, x, 0x1.22b82p-3f);
    p = mad(p, x, -0x1.542238p-3f);
    p = mad(p, x, 0x1.99a01ap-3f);
    p = mad(p, x, -0x1.000434p-2f);
    p = mad(p, x, 0x1.555558p-2f);
    p = mad(p, x, -0x1.fffff8p-2f);
    return p;
}

// sin(r) = r + r^3 P(r^2). Error 2^-27.3.
static T sin_tail(T x) {
    T p = -0x1.986c2cp-13f;
    p = mad(p, x, 0x1.11049ap-7f);
    p = mad(p, x, -0x1.55553ep-3f);
    return p;
}

// cos(r) = 1 + r^2 P(r^2). Error 2^-32.1.
static T cos_tail(T x) {
    T p = 0x1.993c9ep-16f;
    p = mad(p, x, -0x1.6c09c2p-10f);
    p = mad(p, x, 0x1.555546p-5f);
    p = mad(p, x, -0x1p-1f);
    return p;
}

// asin(r) = r + r^3 P(r^2). Error 2^-27.6.
static T asin_tail(T x) {
    T p = 0x1.58f46p-5f;
    p = mad(p, x, 0x1.8caecep-6f);
    p = mad(p, x, 0x1.747212p-5f);
    p = mad(p, x, 0x1.330246p-4f);
    p = mad(p, x, 0x1.5555c8p-3f);
    return p;
}

// atan(r) = r + r^3 P(r^2). Error 2^-25.6.
static T atan_tail(T x) {
    T p = 0x1.747062p-9f;
    p = mad(p, x, -0x1.06f59p-6f);
    p = mad(p, x, 0x1.5dbd24p-5f);
    p = mad(p, x, -0x1.338896p-4f);
    p = mad(p, x, 0x1.b40856p-4f);
    p = mad(p, x, -0x1.22ef6ap-3f);
    p = mad(p, x, 0x1.99759cp-3f);
    p = mad(p, x, -0x1.5554cap-2f);
    return p;
}

// sinh(r) = r + r^3 P(r^2). Error 2^-25.3.
static T sinh_tail(T x) {
    T p = 0x1.ab3fdp-13f;
    p = mad(p, x, 0x1.10f768p-7f);
    p = mad(p, x, 0x1.555598p-3f);
    return p;
}

// erf(r) = r + r P(r^2). Error 2^-29.3.
static T erf_tail(T x) {
    T p = 0x1.48edeep-14f;
    p = mad(p, x, -0x1.a3c95cp-11f);
    p = mad(p, x, 0x1.53ff92p-8f);
    p = mad(p, x, -0x1.b7f858p-6f);
    p = mad(p, x, 0x1.ce2cfp-4f);
    p = mad(p, x, -0x1.81273ep-2f);
    p = mad(p, x, 0x1.06eba8p-3f);
    return p;
}

// erfc(a) = exp(-a^2) (1 - w) (1 + w P(w - 1/2)), where w = a / (a + 2). Error 2^-25.0.
static T erfc_tail(T x) {
    T p = -0x1.ad4edap-7f;
    p = mad(p, x, -0x1.f80d9ep-5f);
    p = mad(p, x, -0x1.f6aa16p-7f);
    p = mad(p, x, 0x1.ae9036p-4f);
    p = mad(p, x, 0x1.9c8156p-5f);
    p = mad(p, x, -0x1.93df2ep-3f);
    p = mad(p, x, -0x1.822a74p-5f);
    p = mad(p, x, 0x1.2a3f18p-1f);
    p = mad(p, x, -0x1.f4f31cp-1f);
    return p;
}

// cbrt(x) = P(x), to half the precision. Error 2^-13.6.
static T rough_cbrt(T x) {
    T p = 0x1.d602cep-5f;
    p = mad(p, x, -0x1.269b7cp-2f);
    p = mad(p, x, 0x1.7954f2p-1f);
    p = mad(p, x, 0x1.f9427p-2f);
    return p;
}

#pragma for double 1

// exp(x) = 1 + x + x^2 P(x). Error 2^-61.5.
static T exp_tail(T x) {
    T p = 0x1.1f1041ec64f7bp-29;
    p = mad(p, x, 0x1.af5f2baf230adp-26);
    p = mad(p, x, 0x1.27e5197d81067p-22);
    p = mad(p, x, 0x1.71ddf80fc3466p-19);
    p = mad(p, x, 0x1.a01a018b459a1p-16);
    p = mad(p, x, 0x1.a01a01b00361cp-13);
    p = mad(p, x, 0x1.6c16c16c1b324p-10);
    p = mad(p, x, 0x1.111111110f655p-7);
    p = mad(p, x, 0x1.555555555554cp-5);
    p = mad(p, x, 0x1.5555555555559p-3);
    p = mad(p, x, 0x1p-1);
    return p;
}

// 2^x = 1 + x P(x), well enough for a float. Error 2^-34.1.
static T short_exp2_tail(T x) {
    T p = 0x1.fce154d4218ebp-17;
    p = mad(p, x, 0x1.445d625faed6p-13);
    p = mad(p, x, 0x1.5d8b7ee8d3bbfp-10);
    p = mad(p, x, 0x1.3b29f24cfbcabp-7);
    p = mad(p, x, 0x1.c6b089a25a5c5p-5);
    p = mad(p, x, 0x1.ebfbe07963bd9p-3);
    p = mad(p, x, 0x1.62e42ff19b4a9p-1);
    return p;
}

// atanh(r) = r + r^3 P(r^2). Error 2^-59.4.
static T atanh_tail(T x) {
    T p = 0x1.2f0d692ee9cd8p-4;
    p = mad(p, x, 0x1.39a0df19325afp-4);
    p = mad(p, x, 0x1.746648427014dp-4);
    p = mad(p, x, 0x1.c71c51d5f4d3p-4);
    p = mad(p, x, 0x1.249249423b27ep-3);
    p = mad(p, x, 0x1.999999997f741p-3);
    p = mad(p, x, 0x1.5555555555594p-2);
    return p;
}

// atanh(r) = r + r^3 / 3 + r^5 P(r^2). Error 2^-66.2.
static T long_atanh_tail(T x) {
    T p = 0x1.0e5a13e2332d9p-4;
    p = mad(p, x, 0x1.0f7d33d39e6f9p-4);
    p = mad(p, x, 0x1.3b1f0c61dd72bp-4);
    p = mad(p, x, 0x1.745ce91dc8ecap-4);
    p = mad(p, x, 0x1.c71c722fec9fcp-4);
    p = mad(p, x, 0x1.2492492455c37p-3);
    p = mad(p, x, 0x1.9999999999b45p-3);
    return p;
}

// log2((1 + r) / (1 - r)) = r P(r^2), well enough for a float's power. Error 2^-37.8.
static T short_log2(T x) {
    T p = 0x1.5ce617b43c2e3p-2;
    p = mad(p, x, 0x1.a58dacc7f4b22p-2);
    p = mad(p, x, 0x1.27777f8e6bdf3p-1);
    p = mad(p, x, 0x1.ec709d135f3b1p-1);
    p = mad(p, x, 0x1.71547652bed64p+1);
    return p;
}

// sin(r) = r + r^3 P(r^2). Error 2^-56.7.
static T sin_tail(T x) {
    T p = 0x1.5d22616c06e94p-33;
    p = mad(p, x, -0x1.ae5cd494727e9p-26);
    p = mad(p, x, 0x1.71de3365239p-19);
    p = mad(p, x, -0x1.a01a019998274p-13);
    p = mad(p, x, 0x1.111111110e3eep-7);
    p = mad(p, x, -0x1.555555555553bp-3);
    return p;
}

// cos(r) = 1 + r^2 P(r^2). Error 2^-62.5.
static T cos_tail(T x) {
    T p = -0x1.8f278c8dc94d4p-37;
    p = mad(p, x, 0x1.1ee8db8519ff2p-29);
    p = mad(p, x, -0x1.27e4f6667b553p-22);
    p = mad(p, x, 0x1.a01a019a4ff4fp-16);
    p = mad(p, x, -0x1.6c16c16c137bdp-10);
    p = mad(p, x, 0x1.555555555553fp-5);
    p = mad(p, x, -0x1p-1);
    return p;
}

// asin(r) = r + r^3 P(r^2). Error 2^-55.8.
static T asin_tail(T x) {
    T p = 0x1.04975b2137fa3p-5;
    p = mad(p, x, -0x1.075a90079030dp-6);
    p = mad(p, x, 0x1.3e5cdb40af60fp-6);
    p = mad(p, x, 0x1.ae2946e15bc09p-8);
    p = mad(p, x, 0x1.8e7ce740fc94ep-7);
    p = mad(p, x, 0x1.c70876a6feda2p-7);
    p = mad(p, x, 0x1.1c6b575742861p-6);
    p = mad(p, x, 0x1.6e89fd4d337c6p-6);
    p = mad(p, x, 0x1.f1c72bdb3836fp-6);
    p = mad(p, x, 0x1.6db6db438bf1dp-5);
    p = mad(p, x, 0x1.333333336d0c6p-4);
    p = mad(p, x, 0x1.5555555555399p-3);
    return p;
}

// atan(r) = r + r^3 P(r^2). Error 2^-57.3.
static T atan_tail(T x) {
    T p = 0x1.af3c2a9a965ccp-17;
    p = mad(p, x, -0x1.37417a0ff51ecp-13);
    p = mad(p, x, 0x1.aac07ebff3d86p-11);
    p = mad(p, x, -0x1.73a83b984ef2fp-9);
    p = mad(p, x, 0x1.d14dfd9d85a16p-8);
    p = mad(p, x, -0x1.c2ff51fdfd16cp-7);
    p = mad(p, x, 0x1.65cb8622058a2p-6);
    p = mad(p, x, -0x1.e7f86ec5a95ebp-6);
    p = mad(p, x, 0x1.2b8aa9f506f5cp-5);
    p = mad(p, x, -0x1.5952abd1e9b9ep-5);
    p = mad(p, x, 0x1.82bb6365a8f4dp-5);
    p = mad(p, x, -0x1.ae55096997cb9p-5);
    p = mad(p, x, 0x1.e1b97f3da4f64p-5);
    p = mad(p, x, -0x1.110e21d2aa6f8p-4);
    p = mad(p, x, 0x1.3b1360a94707cp-4);
    p = mad(p, x, -0x1.745d112838a0ep-4);
    p = mad(p, x, 0x1.c71c7177f1d86p-4);
    p = mad(p, x, -0x1.249249235b8ddp-3);
    p = mad(p, x, 0x1.9999999994b2ap-3);
    p = mad(p, x, -0x1.555555555551dp-2);
    return p;
}

// sinh(r) = r + r^3 P(r^2). Error 2^-61.5.
static T sinh_tail(T x) {
    T p = 0x1.b52ea7510497dp-41;
    p = mad(p, x, 0x1.6118dfb2fe615p-33);
    p = mad(p, x, 0x1.ae646b4cd4e38p-26);
    p = mad(p, x, 0x1.71de3a4056daap-19);
    p = mad(p, x, 0x1.a01a01a0318d3p-13);
    p = mad(p, x, 0x1.111111111104p-7);
    p = mad(p, x, 0x1.5555555555556p-3);
    return p;
}

// erf(r) = r + r P(r^2). Error 2^-56.0.
static T erf_tail(T x) {
    T p = -0x1.aadfed8c5cab7p-31;
    p = mad(p, x, 0x1.d6d1129df1c7dp-27);
    p = mad(p, x, -0x1.5bfb9f8386962p-23);
    p = mad(p, x, 0x1.b97dc7cd14904p-20);
    p = mad(p, x, -0x1.f4ca130bd4b37p-17);
    p = mad(p, x, 0x1.f9a2b66c1a28p-14);
    p = mad(p, x, -0x1.c02db00a4932ep-11);
    p = mad(p, x, 0x1.565bccf79918cp-8);
    p = mad(p, x, -0x1.b82ce311eba5fp-6);
    p = mad(p, x, 0x1.ce2f21a04082ep-4);
    p = mad(p, x, -0x1.812746b0379b1p-2);
    p = mad(p, x, 0x1.06eba8214db68p-3);
    return p;
}

// erfc(a) = exp(-a^2) (1 - w) (1 + w P(w - 1/2)), where w = a / (a + 2). Error 2^-55.6.
static T erfc_tail(T x) {
    T p = -0x1.a428e75c1edc8p-5;
    p = mad(p, x, -0x1.38ece1ff4e05ap-5);
    p = mad(p, x, 0x1.260e6ce7d5d51p-4);
    p = mad(p, x, 0x1.537afe104fe9p-4);
    p = mad(p, x, -0x1.2bf1a062714fcp-6);
    p = mad(p, x, -0x1.34bab7b6380e1p-4);
    p = mad(p, x, -0x1.6033f2c064d65p-5);
    p = mad(p, x, 0x1.5db66af8ce96fp-6);
    p = mad(p, x, 0x1.c984188ff87bp-5);
    p = mad(p, x, 0x1.04bd3e49f705dp-5);
    p = mad(p, x, -0x1.9d7bbd6128b36p-6);
    p = mad(p, x, -0x1.b59a34fbf179ep-5);
    p = mad(p, x, -0x1.2245c49c37d8fp-6);
    p = mad(p, x, 0x1.67085a71b49c2p-5);
    p = mad(p, x, 0x1.aa6f3c30dc063p-5);
    p = mad(p, x, -0x1.1a453d4d62711p-6);
    p = mad(p, x, -0x1.385b8cae6bb68p-4);
    p = mad(p, x, -0x1.fa81b34a7d8cap-7);
    p = mad(p, x, 0x1.b4bfd690cec27p-4);
    p = mad(p, x, 0x1.9c7d895fd713cp-5);
    p = mad(p, x, -0x1.93fdf281097edp-3);
    p = mad(p, x, -0x1.8227b33fe2695p-5);
    p = mad(p, x, 0x1.2a3f2c40b0237p-1);
    p = mad(p, x, -0x1.f4f31c95a7114p-1);
    return p;
}

// cbrt(x) = P(x), to half the precision. Error 2^-30.6.
static T rough_cbrt(T x) {
    T p = 0x1.580331129898dp-7;
    p = mad(p, x, -0x1.cda422ddc27afp-4);
    p = mad(p, x, 0x1.1657cc607b40dp-1);
    p = mad(p, x, -0x1.8e0e8ead876a4p+0);
    p = mad(p, x, 0x1.7746e0bff306cp+1);
    p = mad(p, x, -0x1.eb3490218ceb9p+1);
    p = mad(p, x, 0x1.cc03c8cd8f027p+1);
    p = mad(p, x, -0x1.401e3bb58ed2ap+1);
    p = mad(p, x, 0x1.935d2d6152641p+0);
    p = mad(p, x, 0x1.66ffedea82f27p-2);
    return p;
}
