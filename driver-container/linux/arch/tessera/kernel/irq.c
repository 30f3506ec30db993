// SPDX-License-Identifier: GPL-2.0
/*
 * The interrupt controller, which is the domain's interrupt word.
 *
 * Nothing interrupts the base's thread. Linux collects the word when it is idle, and now and then
 * when it enables interrupts or spins. A masked source is one whose bit it does not ask for: the
 * core keeps a message pending, and a wired line masked.
 */
#include <linux/cpu.h>
#include <linux/hardirq.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/irqdomain.h>
#include <linux/of.h>
#include <asm/irq_regs.h>
#include <asm/machine.h>

/* How often a busy Linux enables interrupts between two looks at the word. */
#define POLL_PERIOD 512
#define SPIN_COST 32
/* A source is a unit's first line, then a further line, and from here on a bit that stands for a message. */
#define FIRST_MESSAGE (2 * TESSERA_MAX_UNITS)

unsigned long tessera_irqs_enabled;
static long until_poll;
/* Bits: collected but not yet handled, unmasked messages, and those that are asked for. */
static u64 pending, messages, wanted;
/* Lines, by their state. */
static unsigned long connected, started, masked;
static u8 line_bit[FIRST_MESSAGE];
static struct {
	u8 unit, nth;
} further[TESSERA_MAX_UNITS];
static unsigned int further_count;
static struct irq_domain *domain;

unsigned int __init tessera_line_source(unsigned int unit, unsigned int nth)
{
	if (nth == 0)
		return unit;
	if (further_count == ARRAY_SIZE(further))
		panic("the devices have too many interrupts");
	further[further_count] = (typeof(*further)){ unit, nth };
	return TESSERA_MAX_UNITS + further_count++;
}

static bool is_of_function(unsigned int line)
{
	return line < TESSERA_MAX_UNITS && tessera_is_pci(line);
}

/*
 * A PCI line that has no driver any more is still asked for, or it would stay masked for the other
 * containers that share it. The function itself has been silenced.
 */
static void update_wanted(void)
{
	u64 open = 0, closed = 0;
	unsigned int line;

	for_each_set_bit(line, &connected, FIRST_MESSAGE) {
		if (test_bit(line, &started) ? test_bit(line, &masked) : !is_of_function(line))
			closed |= BIT(line_bit[line]);
		open |= BIT(line_bit[line]);
	}
	wanted = messages | (open & ~closed);
	if (pending & wanted)
		until_poll = 0;
}

static void set_masked(struct irq_data *data, bool is_masked)
{
	if (data->hwirq < FIRST_MESSAGE)
		__assign_bit(data->hwirq, &masked, is_masked);
	else
		__assign_bit(data->hwirq - FIRST_MESSAGE, (unsigned long *)&messages, !is_masked);
	update_wanted();
}

static void mask(struct irq_data *data)
{
	set_masked(data, true);
}

static void unmask(struct irq_data *data)
{
	set_masked(data, false);
}

static int connect_line(struct irq_data *data)
{
	unsigned int line = data->hwirq, index = line - TESSERA_MAX_UNITS;
	long bit = line < TESSERA_MAX_UNITS ? host_connect(line, 0) :
					      host_connect_line(further[index].unit, further[index].nth);

	if (bit < 0)
		return bit;
	line_bit[line] = bit;
	__set_bit(line, &connected);
	__set_bit(line, &started);
	if (is_of_function(line))
		tessera_pci_line_in_use(line, true);
	return 0;
}

static void release_line(struct irq_data *data)
{
	if (is_of_function(data->hwirq))
		tessera_pci_line_in_use(data->hwirq, false);
	__clear_bit(data->hwirq, &started);
	update_wanted();
}

/* The core already has the trigger that firmware gave. */
static int set_type(struct irq_data *data, unsigned int type)
{
	return 0;
}

static struct irq_chip line_chip = {
	.name = "line",
	.irq_mask = mask,
	.irq_unmask = unmask,
	.irq_set_type = set_type,
	.irq_request_resources = connect_line,
	.irq_release_resources = release_line,
	.flags = IRQCHIP_SKIP_SET_WAKE,
};

static struct irq_chip message_chip = {
	.name = "message",
	.irq_mask = mask,
	.irq_unmask = unmask,
	.flags = IRQCHIP_SKIP_SET_WAKE | IRQCHIP_ONESHOT_SAFE,
};

static int map(struct irq_domain *domain, unsigned int irq, irq_hw_number_t source)
{
	if (source >= FIRST_MESSAGE) {
		irq_set_chip_and_handler(irq, &message_chip, handle_simple_irq);
		irq_set_status_flags(irq, IRQ_DISABLE_UNLAZY);
		return 0;
	}
	irq_set_chip_and_handler(irq, &line_chip, handle_level_irq);
	/* Another container's device may be why nobody here had anything to do. */
	irq_set_status_flags(irq, IRQ_NO_DEBUG | IRQ_LEVEL);
	return 0;
}

static const struct irq_domain_ops domain_ops = {
	.map = map,
	.xlate = irq_domain_xlate_onecell,
};

void __init init_IRQ(void)
{
	domain = irq_domain_add_linear(of_find_node_by_path("/interrupts"), FIRST_MESSAGE + 64,
				       &domain_ops, NULL);
	BUG_ON(!domain);
}

unsigned int tessera_line_irq(unsigned int unit)
{
	return irq_create_mapping(domain, unit);
}

unsigned int tessera_bit_irq(unsigned int bit)
{
	return irq_create_mapping(domain, FIRST_MESSAGE + bit);
}

static void handle_bit(unsigned int bit)
{
	unsigned int line;

	if (messages & BIT(bit)) {
		generic_handle_domain_irq(domain, FIRST_MESSAGE + bit);
		return;
	}
	for_each_set_bit(line, &started, FIRST_MESSAGE)
		if (line_bit[line] == bit)
			generic_handle_domain_irq(domain, line);
}

static noinline void deliver(void)
{
	struct pt_regs *outer;
	bool is_due = host_now() >= tessera_deadline;

	until_poll = POLL_PERIOD;
	if (!(pending & wanted))
		pending |= host_wait(wanted, 0);
	if (!is_due && !(pending & wanted))
		return;

	tessera_irqs_enabled = 0;
	outer = set_irq_regs(task_pt_regs(current));
	irq_enter();
	tessera_follow_wall_clock();
	if (is_due)
		tessera_timer_interrupt();
	while (pending & wanted) {
		unsigned int bit = __ffs(pending & wanted);

		pending &= ~BIT(bit);
		handle_bit(bit);
	}
	irq_exit();
	set_irq_regs(outer);
	tessera_irqs_enabled = 1;
}

void arch_local_irq_restore(unsigned long enabled)
{
	tessera_irqs_enabled = enabled;
	if (enabled && unlikely(--until_poll < 0))
		deliver();
}

void cpu_relax(void)
{
	tessera_pause();
	until_poll -= SPIN_COST;
	arch_local_irq_restore(tessera_irqs_enabled);
}

/* Linux has no hook for either of these, so they are noticed when it has nothing else to do. */
void arch_cpu_idle_enter(void)
{
	tessera_watch_devices();
	tessera_watch_memory();
}

/* What this collects is delivered as the idle loop enables interrupts. */
void arch_cpu_idle(void)
{
	if (!(pending & wanted))
		pending |= host_wait(wanted, tessera_deadline);
	until_poll = 0;
}
