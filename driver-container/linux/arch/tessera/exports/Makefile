# SPDX-License-Identifier: GPL-2.0
ccflags-y := -Werror
# For the name of a device's node.
CFLAGS_characters.o := -I$(srctree)/drivers/base
# requests.o must be last.
obj-y += characters.o disks.o identity.o links.o scan.o requests.o
