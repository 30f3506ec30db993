# SPDX-License-Identifier: GPL-2.0
# The image lies above 4 GiB, and Tessera keeps no floating-point state for services.
KBUILD_CFLAGS += -mgeneral-regs-only -fno-asynchronous-unwind-tables -fno-unwind-tables
ifdef CONFIG_TESSERA_ARM64
KBUILD_CFLAGS += -mbranch-protection=none -Wno-psabi
else
KBUILD_CFLAGS += -fPIE -fcf-protection=none
# ld would turn loads from the GOT into 32-bit addresses.
LDFLAGS_vmlinux += --no-relax
endif
LDFLAGS_vmlinux += -static -z max-page-size=4096

# See twin/hooks.c.
ifdef CONFIG_TESSERA_NVME_TWIN
LDFLAGS_vmlinux += $(addprefix --wrap=nvme_,init_ctrl_finish set_queue_count start_ctrl \
	quiesce_io_queues change_ctrl_state passthru_start passthru_end dev_ioctl)
endif

# Last in the link, because its initcall never returns.
drivers-y += $(TESSERA_EXTERNAL) arch/tessera/exports/
