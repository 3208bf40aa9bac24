// PBKDF2-HMAC-SHA1 (RFC 8018), one 20-byte block of key for each work-item. All words are big-endian values.

static void sha1_compress(const uint *before, uint *w, uint *after) {
    uint a = before[0], b = before[1], c = before[2], d = before[3], e = before[4];
    #pragma unroll
    for (int t = 0; t < 80; t++) {
        if (t >= 16) w[t & 15] = rotate(w[(t + 13) & 15] ^ w[(t + 8) & 15] ^ w[(t + 2) & 15] ^ w[t & 15], 1u);
        uint mixed = t < 20 ? (d ^ (b & (c ^ d))) + 0x5a827999u
                   : t < 40 ? (b ^ c ^ d) + 0x6ed9eba1u
                   : t < 60 ? ((b & c) | (d & (b | c))) + 0x8f1bbcdcu
                            : (b ^ c ^ d) + 0xca62c1d6u;
        uint next = rotate(a, 5u) + mixed + e + w[t & 15];
        e = d, d = c, c = rotate(b, 30u), b = a, a = next;
    }
    after[0] = before[0] + a, after[1] = before[1] + b, after[2] = before[2] + c;
    after[3] = before[3] + d, after[4] = before[4] + e;
}

// passwords: 16 words an item, filled with zeros.
// salts: 16 words an item: the salt and the block's number, padded as the second block of a SHA-1 message.
// keys: 5 words an item.
kernel void pbkdf2(uint rounds, global const uint *passwords, global const uint *salts, global uint *keys) {
    size_t item = get_global_id(0);
    uint inner[5], outer[5], digest[5] = {0}, key[5] = {0};

    // Every compression goes through the one call below, which keeps the code small. Steps 0 and 1 hash the
    // inner and outer pads; after that, each round is an inner step and an outer step.
    uint start[5] = {0x67452301u, 0xefcdab89u, 0x98badcfeu, 0x10325476u, 0xc3d2e1f0u};
    #pragma unroll
    for (int k = 0; k < 5; k++) inner[k] = outer[k] = start[k];
    #pragma nounroll
    for (uint step = 0; step < 2 * rounds + 2; step++) {
        uint w[16], state[5];
        if (step < 2) {
            #pragma unroll
            for (int k = 0; k < 16; k++) w[k] = passwords[16 * item + k] ^ (step ? 0x5c5c5c5cu : 0x36363636u);
        } else if (step == 2) {
            #pragma unroll
            for (int k = 0; k < 16; k++) w[k] = salts[16 * item + k];
        } else {
            #pragma unroll
            for (int k = 0; k < 16; k++) w[k] = k < 5 ? digest[k] : k == 5 ? 0x80000000u : k == 15 ? (64 + 20) * 8 : 0;
        }
        #pragma unroll
        for (int k = 0; k < 5; k++) state[k] = step & 1 ? outer[k] : inner[k];
        sha1_compress(state, w, digest);
        #pragma unroll
        for (int k = 0; k < 5; k++) {
            inner[k] = step == 0 ? digest[k] : inner[k];
            outer[k] = step == 1 ? digest[k] : outer[k];
            key[k] ^= step > 1 && step & 1 ? digest[k] : 0;
        }
    }
    #pragma unroll
    for (int k = 0; k < 5; k++) keys[5 * item + k] = key[k];
}
