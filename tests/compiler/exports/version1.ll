source_filename = "-"
target datalayout = "e-i64:64-v16:16-v24:32-v32:32-v48:64-v96:128-v192:256-v256:256-v512:512-v1024:1024-G1"
target triple = "spir64"
%struct.Line = type { i8, float }
define dso_local spir_kernel void @group_sums(ptr noundef readonly byval(%struct.Line) align 4 captures(none) %v0, ptr addrspace(1) noundef readonly align 4 captures(none) %v1, ptr addrspace(1) noundef writeonly align 4 captures(none) %v2, ptr addrspace(3) noundef align 4 captures(none) %v3) local_unnamed_addr #0 !dbg !6 !kernel_arg_addr_space !10 !kernel_arg_access_qual !11 !kernel_arg_type !12 !kernel_arg_base_type !12 !kernel_arg_type_qual !13 !kernel_arg_name !14 {
v4:
  %v01.sroa.0.0.copyload = load i8, ptr %v0, align 4, !dbg !15
  %v01.sroa.42.0.v0.sroa_idx = getelementptr inbounds nuw i8, ptr %v0, i64 4, !dbg !15
  %v01.sroa.42.0.copyload = load float, ptr %v01.sroa.42.0.v0.sroa_idx, align 4, !dbg !15
  %v10.i = tail call spir_func i64 @_Z12get_local_idj(i32 0) #4, !dbg !15
  %v14.i = tail call spir_func i64 @_Z13get_global_idj(i32 0) #4, !dbg !18
  %v15.i = getelementptr inbounds float, ptr addrspace(1) %v1, i64 %v14.i, !dbg !19
  %v16.i = load float, ptr addrspace(1) %v15.i, align 4, !dbg !19
  %v20.i = sitofp i8 %v01.sroa.0.0.copyload to float, !dbg !20
  %v21.i = tail call float @llvm.fmuladd.f32(float %v01.sroa.42.0.copyload, float %v16.i, float %v20.i), !dbg !21
  %v24.i = getelementptr inbounds float, ptr addrspace(3) %v3, i64 %v10.i, !dbg !22
  store float %v21.i, ptr addrspace(3) %v24.i, align 4, !dbg !23
  %v25.i = tail call spir_func i64 @_Z14get_local_sizej(i32 0) #4, !dbg !24
  %v9.0.i3 = lshr i64 %v25.i, 1, !dbg !26
  %v29.not.i4 = icmp eq i64 %v9.0.i3, 0, !dbg !27
  br i1 %v29.not.i4, label %v30.i, label %v31.i, !dbg !29

v30.i:
  %v53.i = icmp eq i64 %v10.i, 0, !dbg !30
  br i1 %v53.i, label %v54.i, label %__clang_ocl_kern_imp_group_sums.exit, !dbg !30

v31.i:
  %v9.0.i5 = phi i64 [ %v9.0.i, %v48.i ], [ %v9.0.i3, %v4 ]
  tail call spir_func void @_Z7barrierj(i32 1) #5, !dbg !32
  %v34.i = icmp ult i64 %v10.i, %v9.0.i5, !dbg !34
  br i1 %v34.i, label %v35.i, label %v48.i, !dbg !34

v35.i:
  %v40.i = getelementptr float, ptr addrspace(3) %v24.i, i64 %v9.0.i5, !dbg !36
  %v41.i = load float, ptr addrspace(3) %v40.i, align 4, !dbg !36
  %v45.i = load float, ptr addrspace(3) %v24.i, align 4, !dbg !37
  %v46.i = fadd float %v41.i, %v45.i, !dbg !37
  store float %v46.i, ptr addrspace(3) %v24.i, align 4, !dbg !37
  br label %v48.i, !dbg !38

v48.i:
  %v9.0.i = lshr i64 %v9.0.i5, 1, !dbg !26
  %v29.not.i = icmp eq i64 %v9.0.i, 0, !dbg !27
  br i1 %v29.not.i, label %v30.i, label %v31.i, !dbg !29, !llvm.loop !39

v54.i:
  %v57.i = load float, ptr addrspace(3) %v3, align 4, !dbg !41
  %v59.i = tail call spir_func i64 @_Z12get_group_idj(i32 0) #4, !dbg !42
  %v60.i = getelementptr inbounds float, ptr addrspace(1) %v2, i64 %v59.i, !dbg !43
  store float %v57.i, ptr addrspace(1) %v60.i, align 4, !dbg !44
  br label %__clang_ocl_kern_imp_group_sums.exit, !dbg !43

__clang_ocl_kern_imp_group_sums.exit:
  ret void, !dbg !45
}

declare spir_func noundef i64 @_Z12get_local_idj(i32) local_unnamed_addr #1

declare spir_func noundef i64 @_Z13get_global_idj(i32) local_unnamed_addr #1

declare float @llvm.fmuladd.f32(float, float, float) #2

declare spir_func noundef i64 @_Z14get_local_sizej(i32) local_unnamed_addr #1

declare spir_func void @_Z7barrierj(i32) local_unnamed_addr #3

declare spir_func noundef i64 @_Z12get_group_idj(i32) local_unnamed_addr #1

attributes #0 = { convergent norecurse nounwind "no-trapping-math"="true" "stack-protector-buffer-size"="8" "uniform-work-group-size"="true" }
attributes #1 = { convergent mustprogress nofree nounwind willreturn memory(none) "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #2 = { mustprogress nocallback nocreateundeforpoison nofree nosync nounwind speculatable willreturn memory(none) }
attributes #3 = { convergent nounwind "no-trapping-math"="true" "stack-protector-buffer-size"="8" }
attributes #4 = { convergent nounwind willreturn memory(none) }
attributes #5 = { convergent nounwind }
!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2, !3}
!opencl.ocl.version = !{!4}
!opencl.spir.version = !{!4}
!llvm.ident = !{!5}
!0 = distinct !DICompileUnit(language: DW_LANG_OpenCL, file: !1, producer: "clang version 22.1.8", isOptimized: true, runtimeVersion: 0, emissionKind: LineTablesOnly, splitDebugInlining: false, nameTableKind: None)
!1 = !DIFile(filename: "<stdin>", directory: "")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = !{i32 1, !"wchar_size", i32 4}
!4 = !{i32 1, i32 2}
!5 = !{!"clang version 22.1.8"}
!6 = distinct !DISubprogram(name: "group_sums", scope: !7, file: !7, line: 7, type: !8, scopeLine: 7, flags: DIFlagPrototyped, spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !0)
!7 = !DIFile(filename: "group_sums.cl", directory: "")
!8 = !DISubroutineType(types: !9)
!9 = !{}
!10 = !{i32 0, i32 1, i32 1, i32 3}
!11 = !{!"none", !"none", !"none", !"none"}
!12 = !{!"Line", !"float*", !"float*", !"float*"}
!13 = !{!"", !"const", !"", !""}
!14 = !{!"line", !"x", !"sums", !"partial"}
!15 = !DILocation(line: 8, column: 19, scope: !16, inlinedAt: !17)
!16 = distinct !DISubprogram(name: "group_sums", linkageName: "__clang_ocl_kern_imp_group_sums", scope: !7, file: !7, line: 7, type: !8, scopeLine: 7, flags: DIFlagPrototyped, spFlags: DISPFlagDefinition | DISPFlagOptimized, unit: !0)
!17 = distinct !DILocation(line: 7, column: 100, scope: !6)
!18 = !DILocation(line: 9, column: 36, scope: !16, inlinedAt: !17)
!19 = !DILocation(line: 9, column: 34, scope: !16, inlinedAt: !17)
!20 = !DILocation(line: 9, column: 56, scope: !16, inlinedAt: !17)
!21 = !DILocation(line: 9, column: 54, scope: !16, inlinedAt: !17)
!22 = !DILocation(line: 9, column: 5, scope: !16, inlinedAt: !17)
!23 = !DILocation(line: 9, column: 19, scope: !16, inlinedAt: !17)
!24 = !DILocation(line: 10, column: 25, scope: !25, inlinedAt: !17)
!25 = distinct !DILexicalBlock(scope: !16, file: !7, line: 10, column: 5)
!26 = !DILocation(line: 10, scope: !25, inlinedAt: !17)
!27 = !DILocation(line: 10, column: 54, scope: !28, inlinedAt: !17)
!28 = distinct !DILexicalBlock(scope: !25, file: !7, line: 10, column: 5)
!29 = !DILocation(line: 10, column: 5, scope: !25, inlinedAt: !17)
!30 = !DILocation(line: 14, column: 14, scope: !31, inlinedAt: !17)
!31 = distinct !DILexicalBlock(scope: !16, file: !7, line: 14, column: 9)
!32 = !DILocation(line: 11, column: 9, scope: !33, inlinedAt: !17)
!33 = distinct !DILexicalBlock(scope: !28, file: !7, line: 10, column: 71)
!34 = !DILocation(line: 12, column: 18, scope: !35, inlinedAt: !17)
!35 = distinct !DILexicalBlock(scope: !33, file: !7, line: 12, column: 13)
!36 = !DILocation(line: 12, column: 44, scope: !35, inlinedAt: !17)
!37 = !DILocation(line: 12, column: 41, scope: !35, inlinedAt: !17)
!38 = !DILocation(line: 12, column: 27, scope: !35, inlinedAt: !17)
!39 = distinct !{!39, !29, !40}
!40 = !DILocation(line: 13, column: 5, scope: !25, inlinedAt: !17)
!41 = !DILocation(line: 14, column: 44, scope: !31, inlinedAt: !17)
!42 = !DILocation(line: 14, column: 25, scope: !31, inlinedAt: !17)
!43 = !DILocation(line: 14, column: 20, scope: !31, inlinedAt: !17)
!44 = !DILocation(line: 14, column: 42, scope: !31, inlinedAt: !17)
!45 = !DILocation(line: 15, column: 1, scope: !6)
