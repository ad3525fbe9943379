/* x86-64 functions as they are written by hand. Each takes a count and spins for that long. */
#define FUNCTION(name) .globl name; .type name, @function; .balign 16; name:
#define END(name) .size name, . - name
#define SPIN(counter) 9: dec counter; jnz 9b

    .text

/* No rules, and FP holds data. */
FUNCTION(saves_registers)
    push %rbp
    push %r15
    sub $0x58, %rsp
    mov %rdi, %rbp
    SPIN(%rbp)
    add $0x58, %rsp
    pop %r15
    pop %rbp
    ret
END(saves_registers)

/* No rules, and only another register knows where the frame ends. */
FUNCTION(aligns_by_register)
    push %rbx
    mov %rsp, %rbx
    sub $0x200, %rsp
    and $-256, %rsp
    SPIN(%rdi)
    mov %rbx, %rsp
    pop %rbx
    ret
END(aligns_by_register)

/* No rules, and only a word in the frame knows. */
FUNCTION(aligns_by_memory)
    push %rbp
    mov %rsp, %rax
    and $-64, %rsp
    sub $0x80, %rsp
    mov %rax, 0x40(%rsp)
    xor %eax, %eax
    xor %ebp, %ebp
    SPIN(%rdi)
    mov 0x40(%rsp), %rsp
    pop %rbp
    ret
END(aligns_by_memory)

/* No rules, and the only way on is a computed jump. */
FUNCTION(jumps_by_table)
    push %rbx
    lea 1f(%rip), %rbx
    SPIN(%rdi)
    jmp *%rbx
    ud2
1:  pop %rbx
    ret
END(jumps_by_table)

/* No rules, and it calls a part of itself without aligning the stack. */
FUNCTION(calls_subroutine)
    call 1f
    ret
1:  SPIN(%rdi)
    ret
END(calls_subroutine)

/* Its rules are right, but read below SP. The frame is not cleared, so dead calls show through. */
FUNCTION(uses_red_zone)
    .cfi_startproc
    mov %rsp, %rax
    .cfi_def_cfa_register %rax
    sub $0x400, %rsp
    and $-64, %rsp
    mov %rax, -8(%rsp)
    .cfi_escape 0x0f, 5, 0x77, 0x78, 0x06, 0x23, 8 /* CFA = *(SP - 8) + 8 */
    xor %eax, %eax
    SPIN(%rdi)
    mov -8(%rsp), %rsp
    .cfi_def_cfa %rsp, 8
    ret
    .cfi_endproc
END(uses_red_zone)

/* Its rules overlook the pushes. */
FUNCTION(has_wrong_rules)
    .cfi_startproc
    push $1
    push $2
    SPIN(%rdi)
    add $16, %rsp
    ret
    .cfi_endproc
END(has_wrong_rules)

/* Code for a JIT to copy. It leaves FP at its caller's record. */
    .section .rodata
    .globl generated, generated_end
generated:
    sub $0x28, %rsp
    SPIN(%rdi)
    add $0x28, %rsp
    ret
generated_end:

    .section .note.GNU-stack, "", @progbits
