// SPDX-License-Identifier: GPL-2.0
/* A device tree that holds only the container's own devices, as children of its root. */
#include <linux/libfdt.h>
#include <linux/memblock.h>
#include <linux/of_fdt.h>
#include <linux/sizes.h>
#include <asm/machine.h>

#define ROOM_PER_UNIT SZ_8K
/* Handles: the interrupt controller's, and from there on each unit's clock. */
#define CONTROLLER 1
#define FIRST_CLOCK 2

/* These are written afresh, or would refer to nodes that are not here. */
static bool __init is_dropped(const char *name)
{
	static const char *const starts[] __initconst = {
		"assigned-clock", "clocks", "dma-names", "dmas", "firmware", "interconnect",
		"interrupt", "iommu", "linux,phandle", "mbox", "memory-region", "msi-", "nvmem-",
		"phandle", "phy-handle", "phy-names", "phys", "pinctrl-", "power-domain", "pwms",
		"ranges", "reset-names", "resets",
	};
	const char *ending = strrchr(name, '-') ?: "";

	for (unsigned int index = 0; index < ARRAY_SIZE(starts); index++)
		if (strstarts(name, starts[index]))
			return true;
	return !strcmp(name, "reg") || !strcmp(name, "gpios") || !strcmp(ending, "-supply") ||
	       strstarts(ending, "-gpio");
}

static void __init add_clock(void *tree, unsigned int unit, u32 rate)
{
	char name[16];

	snprintf(name, sizeof(name), "clock-%u", unit);
	fdt_begin_node(tree, name);
	fdt_property_string(tree, "compatible", "fixed-clock");
	fdt_property_u32(tree, "#clock-cells", 0);
	fdt_property_u32(tree, "clock-frequency", rate);
	fdt_property_u32(tree, "phandle", FIRST_CLOCK + unit);
	fdt_end_node(tree);
}

static void __init add_device(void *tree, unsigned int unit)
{
	static char text[SZ_1K] __initdata;
	const struct tessera_claim *claim = &tessera_boot.claims[unit];
	const char *comma = strchr(claim->compatible, ',');
	fdt64_t regions[ARRAY_SIZE(claim->regions)][2];
	unsigned int count;
	long size;

	snprintf(text, sizeof(text), "%s@%llx", comma ? comma + 1 : claim->compatible,
		 claim->regions[0].physical);
	fdt_begin_node(tree, text);
	for (count = 0; count < ARRAY_SIZE(regions) && claim->regions[count].size; count++) {
		regions[count][0] = cpu_to_fdt64(claim->regions[count].physical);
		regions[count][1] = cpu_to_fdt64(claim->regions[count].size);
	}
	fdt_property(tree, "reg", regions, count * sizeof(*regions));
	if (claim->clock_hz)
		fdt_property_u32(tree, "clocks", FIRST_CLOCK + unit);

	for (u32 nth = 0; (size = host_property(unit, nth, text, sizeof(text))) > 0 ||
			  size == -E2BIG; nth++) {
		size_t name_size = strlen(text) + 1;

		if (size < 0)
			continue;
		/* devmgr connects only the first. */
		if (!strcmp(text, "interrupts"))
			fdt_property_u32(tree, "interrupts", unit);
		else if (!strcmp(text, "interrupt-names") || !is_dropped(text))
			fdt_property(tree, text, text + name_size, size - name_size);
	}
	fdt_end_node(tree);
	if (claim->clock_hz)
		add_clock(tree, unit, claim->clock_hz);
}

void __init tessera_setup_tree(void)
{
	size_t room = SZ_1K;
	unsigned int unit;
	void *tree;

	for (unit = 0; unit < tessera_boot.units; unit++)
		room += tessera_is_pci(unit) ? 0 : ROOM_PER_UNIT;
	tree = memblock_alloc(room, 8);
	fdt_create(tree, room);
	fdt_finish_reservemap(tree);
	fdt_begin_node(tree, "");
	fdt_property_u32(tree, "#address-cells", 2);
	fdt_property_u32(tree, "#size-cells", 2);
	fdt_property_u32(tree, "interrupt-parent", CONTROLLER);

	fdt_begin_node(tree, "interrupts");
	fdt_property(tree, "interrupt-controller", NULL, 0);
	fdt_property_u32(tree, "#interrupt-cells", 1);
	fdt_property_u32(tree, "phandle", CONTROLLER);
	fdt_end_node(tree);

	for (unit = 0; unit < tessera_boot.units; unit++)
		if (!tessera_is_pci(unit))
			add_device(tree, unit);
	/* Once the room has run out, these fail too. */
	if (fdt_end_node(tree) || fdt_finish(tree) || !early_init_dt_verify(tree, __pa(tree)))
		panic("the devices' properties do not fit");
	unflatten_device_tree();
}
