// SPDX-License-Identifier: GPL-2.0
/*
 * The container's PCI functions, each at its real location on a bus with nothing else.
 *
 * Configuration space goes through devmgr, which keeps the BARs and the message capabilities for
 * itself. Linux gets shadows of those, and of the MSI-X table.
 */
#include <linux/irq.h>
#include <linux/msi.h>
#include <linux/pci.h>
#include <asm/machine.h>

#define WORDS (PCI_CFG_SPACE_SIZE / 4)
/* A function's first request fixes how many vectors it has, and drivers often start with one. */
#define USUAL_VECTORS 4

static struct function {
	struct pci_dev *dev;
	/* The words that are shadowed, their values, and the bits of each that can be written. */
	u64 shadowed;
	u32 value[WORDS], writable[WORDS];
	/* What Linux has asked for, which takes effect when the function has been tamed. */
	bool is_master;
	phys_addr_t table_start;
	size_t table_size;
	void *table;
} *functions[TESSERA_MAX_UNITS];

static int unit_at(struct pci_bus *bus, unsigned int devfn)
{
	for (unsigned int unit = 0; unit < tessera_boot.units; unit++)
		if (functions[unit] && tessera_boot.claims[unit].location == PCI_DEVID(bus->number, devfn))
			return unit;
	return -ENODEV;
}

static bool is_shadowed(struct function *function, int offset)
{
	return offset < PCI_CFG_SPACE_SIZE && function->shadowed & BIT(offset / 4);
}

static int read_config(struct pci_bus *bus, unsigned int devfn, int offset, int size, u32 *value)
{
	int unit = unit_at(bus, devfn);
	long word;

	if (unit < 0)
		return PCIBIOS_DEVICE_NOT_FOUND;
	if (is_shadowed(functions[unit], offset))
		word = functions[unit]->value[offset / 4];
	else
		word = host_read_config(unit, offset & ~3);
	if (word < 0)
		return PCIBIOS_BAD_REGISTER_NUMBER;
	if (offset / 4 == PCI_COMMAND / 4 && functions[unit]->is_master)
		word |= PCI_COMMAND_MASTER;
	*value = word >> offset % 4 * 8 & GENMASK(size * 8 - 1, 0);
	return PCIBIOS_SUCCESSFUL;
}

static int write_config(struct pci_bus *bus, unsigned int devfn, int offset, int size, u32 value)
{
	int unit = unit_at(bus, devfn), shift = offset % 4 * 8;
	struct function *function;

	if (unit < 0)
		return PCIBIOS_DEVICE_NOT_FOUND;
	function = functions[unit];
	if (is_shadowed(function, offset)) {
		u32 mask = GENMASK(size * 8 - 1, 0) << shift & function->writable[offset / 4];

		set_mask_bits(&function->value[offset / 4], mask, value << shift & mask);
		return PCIBIOS_SUCCESSFUL;
	}
	if (offset == PCI_COMMAND) {
		function->is_master = value & PCI_COMMAND_MASTER;
		if (!function->dev || function->dev->dev.archdata.untamed)
			value &= ~PCI_COMMAND_MASTER;
	}
	return host_write_config(unit, offset, size, value) < 0 ? PCIBIOS_SET_FAILED :
								  PCIBIOS_SUCCESSFUL;
}

static struct pci_ops operations = {
	.read = read_config,
	.write = write_config,
};

/*
 * Drivers turn bus mastering on before they reset their device. After a restart it may still hold
 * the old Linux's rings, and would write to what is now something else. So that waits until the
 * driver maps memory, takes an interrupt or has finished probing.
 */
void tessera_pci_tame(struct device *dev)
{
	u16 command;

	if (!dev->archdata.untamed)
		return;
	dev->archdata.untamed = false;
	pci_read_config_word(to_pci_dev(dev), PCI_COMMAND, &command);
	pci_write_config_word(to_pci_dev(dev), PCI_COMMAND, command);
}

static int tame_when_bound(struct notifier_block *self, unsigned long event, void *dev)
{
	if (event == BUS_NOTIFY_BOUND_DRIVER)
		tessera_pci_tame(dev);
	return NOTIFY_DONE;
}

void tessera_pci_line_in_use(unsigned int unit, bool in_use)
{
	pci_intx(functions[unit]->dev, in_use);
	if (in_use)
		tessera_pci_tame(&functions[unit]->dev->dev);
}

void *tessera_pci_shadow_table(unsigned int unit, phys_addr_t start, size_t size)
{
	struct function *function = functions[unit];

	if (!function || start != function->table_start || size > function->table_size)
		return NULL;
	return function->table;
}

/* Returns what host_connect() does. */
static long connect(struct pci_dev *dev, int type, int vectors)
{
	int unit = unit_at(dev->bus, dev->devfn);
	long bit;

	/* It is behind a host bridge that Linux drives itself, and uses its line. */
	if (unit < 0)
		return unit;
	if (type == PCI_CAP_ID_MSIX)
		return host_connect(unit, max(vectors, USUAL_VECTORS));
	bit = host_connect_message(unit);
	return bit < 0 ? bit : bit + 256;
}

/* A positive result is how many vectors the caller should ask for instead. */
int arch_setup_msi_irqs(struct pci_dev *dev, int vectors, int type)
{
	long answer = connect(dev, type, vectors);
	int first = answer % 256, count = answer / 256;
	struct msi_desc *descriptor;

	if (count <= 0)
		return -ENOSPC;
	if (vectors > count)
		return count;
	msi_for_each_desc(descriptor, &dev->dev, MSI_DESC_NOTASSOCIATED) {
		unsigned int index = descriptor->msi_index;
		unsigned int irq = index < count ? tessera_bit_irq(first + index) : 0;

		if (!irq)
			return -ENOSPC;
		irq_set_msi_desc(irq, descriptor);
	}
	return 0;
}

void arch_teardown_msi_irqs(struct pci_dev *dev)
{
	struct msi_desc *descriptor;

	msi_for_each_desc(descriptor, &dev->dev, MSI_DESC_ASSOCIATED) {
		irq_set_msi_desc(descriptor->irq, NULL);
		descriptor->irq = 0;
	}
}

/* A reset or a resume has cleared the real ones. */
bool arch_restore_msi_irqs(struct pci_dev *dev)
{
	connect(dev, dev->msix_enabled ? PCI_CAP_ID_MSIX : PCI_CAP_ID_MSI, 1);
	return false;
}

static void __init shadow(struct function *function, int offset, u32 value, u32 writable)
{
	if (offset >= PCI_CFG_SPACE_SIZE)
		return;
	function->shadowed |= BIT(offset / 4);
	function->value[offset / 4] = value;
	function->writable[offset / 4] = writable;
}

/* BARs for I/O ports, and the ROM's, look absent. */
static void __init shadow_bars(unsigned int unit)
{
	struct function *function = functions[unit];

	for (int index = 0; index < PCI_STD_NUM_BARS; index++) {
		struct tessera_region region = tessera_boot.claims[unit].regions[index];
		int offset = PCI_BASE_ADDRESS_0 + 4 * index;
		u32 flags = host_read_config(unit, offset) & ~PCI_BASE_ADDRESS_MEM_MASK;

		if (!region.size) {
			shadow(function, offset, 0, 0);
			continue;
		}
		shadow(function, offset, region.physical | flags, -region.size);
		if (flags & PCI_BASE_ADDRESS_MEM_TYPE_64) {
			shadow(function, offset + 4, region.physical >> 32, -region.size >> 32);
			index++;
		}
	}
	shadow(function, PCI_ROM_ADDRESS, 0, 0);
}

static void __init shadow_msi(unsigned int unit, int at)
{
	const u32 settable = (PCI_MSI_FLAGS_ENABLE | PCI_MSI_FLAGS_QSIZE) << 16;
	u32 head = host_read_config(unit, at), flags = head >> 16;
	int words = 3 + !!(flags & PCI_MSI_FLAGS_64BIT) + 2 * !!(flags & PCI_MSI_FLAGS_MASKBIT);

	shadow(functions[unit], at, head & ~settable, settable);
	for (int word = 1; word < words; word++)
		shadow(functions[unit], at + 4 * word, 0, U32_MAX);
}

static void __init shadow_msix(unsigned int unit, int at)
{
	const u32 settable = (PCI_MSIX_FLAGS_ENABLE | PCI_MSIX_FLAGS_MASKALL) << 16;
	u32 head = host_read_config(unit, at), place = host_read_config(unit, at + PCI_MSIX_TABLE);
	unsigned int bar = place & PCI_MSIX_TABLE_BIR;
	struct function *function = functions[unit];

	shadow(function, at, head & ~settable, settable);
	if (bar >= PCI_STD_NUM_BARS)
		return;
	function->table_start = tessera_boot.claims[unit].regions[bar].physical +
				(place & PCI_MSIX_TABLE_OFFSET);
	function->table_size = ((head >> 16 & PCI_MSIX_FLAGS_QSIZE) + 1) * PCI_MSIX_ENTRY_SIZE;
	function->table = kzalloc(function->table_size, GFP_KERNEL);
}

static struct pci_bus *__init bus_numbered(int number)
{
	LIST_HEAD(windows);
	struct pci_bus *bus = pci_find_bus(0, number);

	if (bus)
		return bus;
	pci_add_resource(&windows, &iomem_resource);
	bus = pci_create_root_bus(NULL, number, &operations, NULL, &windows);
	if (bus)
		pci_bus_insert_busn_res(bus, number, number);
	return bus;
}

static void __init add_function(unsigned int unit)
{
	u32 location = tessera_boot.claims[unit].location;
	struct pci_bus *bus = bus_numbered(PCI_BUS_NUM(location));
	unsigned int devfn = location & 0xff;
	struct pci_dev *dev;
	int at;

	functions[unit] = kzalloc(sizeof(struct function), GFP_KERNEL);
	if (!bus || !functions[unit])
		panic("there is no memory for PCI");
	shadow_bars(unit);
	at = pci_bus_find_capability(bus, devfn, PCI_CAP_ID_MSI);
	if (at)
		shadow_msi(unit, at);
	at = pci_bus_find_capability(bus, devfn, PCI_CAP_ID_MSIX);
	if (at)
		shadow_msix(unit, at);

	dev = pci_scan_single_device(bus, devfn);
	if (!dev) {
		pr_err("the PCI function %#06x does not answer\n", location);
		return;
	}
	functions[unit]->dev = dev;
	dev->dev.archdata.untamed = true;
	dev->irq = dev->pin ? tessera_line_irq(unit) : 0;
}

static int __init add_functions(void)
{
	static struct notifier_block notifier = { .notifier_call = tame_when_bound };
	struct pci_bus *bus = NULL;

	bus_register_notifier(&pci_bus_type, &notifier);
	for (unsigned int unit = 0; unit < tessera_boot.units; unit++)
		if (tessera_is_pci(unit))
			add_function(unit);
	while ((bus = pci_find_next_bus(bus))) {
		pci_bus_claim_resources(bus);
		pci_bus_add_devices(bus);
	}
	return 0;
}
subsys_initcall(add_functions);
