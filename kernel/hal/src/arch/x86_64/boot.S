// The way to Rust in long mode: from a PVH loader (32 bits, no paging) for the first core, and from
// real mode for the others. Xen's docs/misc/pvh.pandoc is the contract.

.section .note.pvh, "a", @note
.balign 4
    .long   4, 8, 18                // XEN_ELFNOTE_PHYS32_ENTRY
    .asciz  "Xen"
    .quad   _start + {TO_PHYSICAL}

.section .text.boot, "ax"

// This part runs from a copy at the start of a page below 1 MiB.
.code16
.global tessera_trampoline, tessera_trampoline_end
tessera_trampoline:
    lgdtl   %cs:boot_gdt_pointer - tessera_trampoline
    mov     $1, %eax
    mov     %eax, %cr0
    ljmpl   $8, $secondary_core + {TO_PHYSICAL}
boot_gdt_pointer:
    .short  boot_gdt_end - boot_gdt - 1
    .long   boot_gdt + {TO_PHYSICAL}
tessera_trampoline_end:

.code32
.global _start
_start:
    lgdt    boot_gdt_pointer + {TO_PHYSICAL}
    mov     $first_core_start + {TO_PHYSICAL}, %esi
    jmp     1f
secondary_core:
    mov     $secondary_start + {TO_PHYSICAL}, %esi
1:  mov     ${KERNEL_DATA}, %eax
    mov     %eax, %ss
    mov     %eax, %ds
    mov     %eax, %es
    mov     ${CR4}, %eax
    mov     %eax, %cr4
    mov     $tessera_boot_top + {TO_PHYSICAL}, %eax
    mov     %eax, %cr3
    mov     $0xc0000080, %ecx
    rdmsr
    or      ${EFER}, %eax
    wrmsr
    mov     ${CR0}, %eax
    mov     %eax, %cr0
    ljmp    ${KERNEL_CODE}, $long_mode + {TO_PHYSICAL}

.code64
long_mode:
    xor     %ebp, %ebp
    mov     %ebp, %ds
    mov     %ebp, %es
    mov     %ebp, %fs
    mov     %ebp, %gs
    mov     %esi, %esi
    add     $-{TO_PHYSICAL}, %rsi
    jmp     *%rsi

first_core_start:
    mov     $boot_stack_top, %rsp
    mov     %ebx, %edi              // The start info.
    cld
    call    {first_core_main}

secondary_start:
    mov     {SECONDARY_STACK}(%rip), %rsp
    call    {secondary_main}

.balign 8
boot_gdt:
    .quad   0, {CODE_32}, {CODE_64}, {DATA}
boot_gdt_end:

// The first 4 GiB at their own addresses, and the first one at the core's area too, until Rust has
// made the real kernel half.
.section .data.boot, "aw"
.balign 4096
.global tessera_boot_top
tessera_boot_top:
    .quad   identity_gigabytes + {TO_PHYSICAL} + 3
    .fill   510, 8, 0
    .quad   kernel_gigabytes + {TO_PHYSICAL} + 3
identity_gigabytes:
.irp gigabyte, 0, 1, 2, 3
    .quad   identity_blocks + \gigabyte * 4096 + {TO_PHYSICAL} + 3
.endr
    .fill   508, 8, 0
kernel_gigabytes:
    .fill   510, 8, 0
    .quad   identity_blocks + {TO_PHYSICAL} + 3, 0
identity_blocks:
.set block, 0
.rept 2048
    .quad   block << 21 | 0x83
.set block, block + 1
.endr

.section .bss.boot, "aw", @nobits
.balign 16
    .space  32768
boot_stack_top:

.text
