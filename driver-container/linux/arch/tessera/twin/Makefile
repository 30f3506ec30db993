# SPDX-License-Identifier: GPL-2.0
ccflags-y := -I$(srctree)/drivers/nvme/host
obj-y += controller.o hooks.o namespaces.o sleep.o
