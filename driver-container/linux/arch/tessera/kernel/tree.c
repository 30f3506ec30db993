// SPDX-License-Identifier: GPL-2.0
/* A device tree that holds only the container's own devices, as children of its root. */
#include <linux/libfdt.h>
#include <linux/memblock.h>
#include <linux/of_fdt.h>
#include <linux/sizes.h>
#include <linux/unaligned.h>
#include <asm/machine.h>

#define ROOM_PER_UNIT SZ_8K
/* Handles: the interrupt controller's, and from there on each unit's clock. Firmware's are far below. */
#define CONTROLLER 0x7f000000
#define FIRST_CLOCK (CONTROLLER + 1)
/* The bytes of an interrupt in firmware's tree, as a GIC has them. */
#define INTERRUPT_SIZE 12
#define PCI_MEMORY_32 0x02000000

static char text[SZ_1K] __initdata;

/* These are written afresh, or would refer to nodes that are not here. */
static bool __init is_dropped(const char *name)
{
	static const char *const starts[] __initconst = {
		"assigned-clock", "clocks", "dma-names", "dmas", "firmware", "interconnect",
		"interrupt", "iommu", "linux,phandle", "mbox", "memory-region", "msi-", "nvmem-",
		"phy-names", "phys", "pinctrl-", "power-domain", "pwms", "reset-names", "resets",
	};
	const char *ending = strrchr(name, '-') ?: "";

	for (unsigned int index = 0; index < ARRAY_SIZE(starts); index++)
		if (strstarts(name, starts[index]))
			return true;
	return !strcmp(name, "gpios") || !strcmp(ending, "-supply") || strstarts(ending, "-gpio");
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

static void __init append_cell(fdt32_t **end, u32 cell)
{
	*(*end)++ = cpu_to_fdt32(cell);
}

static void __init append_pair(fdt32_t **end, u64 cells)
{
	append_cell(end, upper_32_bits(cells));
	append_cell(end, cells);
}

/* devmgr numbers a node's lines: those of `interrupts`, and then those of `interrupt-map`. */
static unsigned int __init add_lines(void *tree, unsigned int unit, size_t size)
{
	fdt32_t cells[8], *end = cells;
	unsigned int count = min(size / INTERRUPT_SIZE, ARRAY_SIZE(cells));

	for (unsigned int nth = 0; nth < count; nth++)
		append_cell(&end, tessera_line_source(unit, nth));
	fdt_property(tree, "interrupts", cells, count * sizeof(*cells));
	return size / INTERRUPT_SIZE;
}

/*
 * What a PCI host bridge needs. Its last region is its window, its devices see RAM where the container's
 * others do, and devmgr gives the lines of the first slot's four pins.
 */
static void __init add_bridge(void *tree, unsigned int unit, struct tessera_region window,
			      u32 on_bus, unsigned int first_line)
{
	typeof(tessera_boot.claims->memory) ram = tessera_boot.claims[unit].memory;
	fdt32_t cells[24], *end = cells;

	append_cell(&end, PCI_MEMORY_32);
	append_pair(&end, on_bus);
	append_pair(&end, window.physical);
	append_pair(&end, window.size);
	fdt_property(tree, "ranges", cells, (end - cells) * sizeof(*cells));

	end = cells;
	append_cell(&end, PCI_MEMORY_32);
	append_pair(&end, 0);
	append_pair(&end, 0);
	append_pair(&end, ram.bus_address + ram.size);
	fdt_property(tree, "dma-ranges", cells, (end - cells) * sizeof(*cells));

	memset(cells, 0, sizeof(cells));
	cells[3] = cpu_to_fdt32(7);
	fdt_property(tree, "interrupt-map-mask", cells, 4 * sizeof(*cells));
	for (unsigned int pin = 0; pin < 4; pin++) {
		end = cells + 6 * pin + 3;
		append_cell(&end, pin + 1);
		append_cell(&end, CONTROLLER);
		append_cell(&end, tessera_line_source(unit, first_line + pin));
	}
	fdt_property(tree, "interrupt-map", cells, sizeof(cells));
}

/* Where a host bridge's first window of 32-bit memory lies on its bus. A row has seven cells. */
static u32 __init window_on_bus(const char *ranges, size_t size)
{
	for (size_t at = 0; at + 28 <= size; at += 28)
		if ((get_unaligned_be32(ranges + at) & 0x03000000) == PCI_MEMORY_32)
			return get_unaligned_be32(ranges + at + 8);
	return 0;
}

static void __init add_children(void *tree, unsigned int unit)
{
	long size;

	for (u32 nth = 0; (size = host_child_property(unit, nth, text, sizeof(text))) > 0 ||
			  size == -E2BIG; nth++) {
		size_t name_size = strlen(text) + 1;

		if (size < 0)
			continue;
		if (!strcmp(text, "/"))
			fdt_begin_node(tree, text + name_size);
		else if (!strcmp(text, ".."))
			fdt_end_node(tree);
		else if (!is_dropped(text))
			fdt_property(tree, text, text + name_size, size - name_size);
	}
}

static void __init add_device(void *tree, unsigned int unit)
{
	const struct tessera_claim *claim = &tessera_boot.claims[unit];
	const char *comma = strchr(claim->compatible, ',');
	fdt64_t regions[ARRAY_SIZE(claim->regions)][2];
	unsigned int count, lines = 0;
	bool is_bridge = false;
	u32 on_bus = 0;
	long size;

	snprintf(text, sizeof(text), "%s@%llx", comma ? comma + 1 : claim->compatible,
		 claim->regions[0].physical);
	fdt_begin_node(tree, text);
	for (count = 0; count < ARRAY_SIZE(regions) && claim->regions[count].size; count++) {
		regions[count][0] = cpu_to_fdt64(claim->regions[count].physical);
		regions[count][1] = cpu_to_fdt64(claim->regions[count].size);
	}
	if (claim->clock_hz)
		fdt_property_u32(tree, "clocks", FIRST_CLOCK + unit);

	for (u32 nth = 0; (size = host_property(unit, nth, text, sizeof(text))) > 0 ||
			  size == -E2BIG; nth++) {
		size_t name_size = strlen(text) + 1;

		if (size < 0)
			continue;
		is_bridge |= !strcmp(text, "device_type") && !strcmp(text + name_size, "pci");
		if (!strcmp(text, "interrupts"))
			lines = add_lines(tree, unit, size - name_size);
		else if (!strcmp(text, "ranges"))
			on_bus = window_on_bus(text + name_size, size - name_size);
		else if (!strcmp(text, "reg") || !strcmp(text, "dma-ranges"))
			continue;
		else if (!strcmp(text, "interrupt-names") || !is_dropped(text))
			fdt_property(tree, text, text + name_size, size - name_size);
	}
	if (is_bridge && count > 1)
		add_bridge(tree, unit, claim->regions[--count], on_bus, lines);
	fdt_property(tree, "reg", regions, count * sizeof(*regions));
	add_children(tree, unit);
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
	fdt_property_u32(tree, "#address-cells", 0);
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
