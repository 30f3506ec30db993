# SPDX-License-Identifier: GPL-2.0
extra-y += vmlinux.lds
obj-y += console.o dma.o io.o irq.o memory.o pci.o process.o setup.o string.o time.o tree.o uaccess.o
obj-$(CONFIG_TESSERA_ARM64) += entry-arm64.o
obj-$(CONFIG_PCIE_BRCMSTB) += pi.o
obj-$(CONFIG_TESSERA_X86_64) += entry-x86_64.o

# Or the compiler would turn its loops into calls to themselves.
CFLAGS_string.o := -ffreestanding -fno-tree-loop-distribute-patterns
