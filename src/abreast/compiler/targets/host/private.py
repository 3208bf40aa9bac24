from abreast.compiler import ir
def expand_copies(function): return ""
def roots(function): return {}
def place(function, memory):
    for block in function.blocks:
        out=[]
        for i in block.instructions:
            if i.opcode=="alloca":
                n = i.operands[0].integer if i.operands else 1
                i=ir.parse_instruction(f"{i.name} = getelementptr i8, ptr %gang, i64 {memory.reserve(i.element_type.size*n, max(i.alignment or 1, 16))}")
            if not i.callee.startswith("@llvm.lifetime"): out.append(i)
        block.instructions=out
