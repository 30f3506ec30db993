// SPDX-License-Identifier: GPL-2.0
/*
 * RAM, and lending it to the rest of the system.
 *
 * A chunk that has been given back is, to Linux, an allocated block that nobody touches. Devices
 * know RAM by its addresses, so only that same chunk can fill the gap again.
 */
#include <linux/memblock.h>
#include <linux/mm.h>
#include <linux/oom.h>
#include <linux/swap.h>
#include <linux/workqueue.h>
#include <asm/machine.h>
#include <asm/sections.h>

#define CHUNK_ORDER	(TESSERA_CHUNK_SHIFT - PAGE_SHIFT)
#define CHUNK_PAGES	BIT(CHUNK_ORDER)
#define CHUNK_SIZE	BIT(TESSERA_CHUNK_SHIFT)
/* Pages that stay free after a shrink. Chunks are asked for again once half of them are gone. */
#define RESERVE		(2 * CHUNK_PAGES)

unsigned long tessera_page_offset, tessera_first_pfn;
void *empty_zero_page;

/* The chunks that have been given back, and those of them that Linux has never had. */
static DECLARE_BITMAP(absent, TESSERA_MAX_CHUNKS);
static DECLARE_BITMAP(reserved, TESSERA_MAX_CHUNKS);
static bool is_short;

static unsigned long first_pfn_of(unsigned int chunk)
{
	return tessera_first_pfn + chunk * CHUNK_PAGES;
}

void __init tessera_setup_memory(void)
{
	typeof(tessera_boot.claims->memory) ram = tessera_boot.claims->memory;
	unsigned long limits[MAX_NR_ZONES] = { };

	tessera_page_offset = ram.address - ram.bus_address;
	tessera_first_pfn = min_low_pfn = PFN_DOWN(ram.bus_address);
	max_pfn = max_low_pfn = PFN_DOWN(ram.bus_address + ram.size);
	max_mapnr = PFN_DOWN(ram.size);
	high_memory = (void *)ram.address + ram.size;
	setup_initial_init_mm(_stext, _etext, _edata, _end);

	memblock_add(ram.bus_address, ram.size);
	/* What boot takes for good then lies together, and leaves whole chunks free. */
	memblock_set_bottom_up(true);
	for (unsigned int chunk = 0; chunk < ram.size / CHUNK_SIZE; chunk++) {
		if (host_regain(chunk) == 0)
			continue;
		memblock_reserve(PFN_PHYS(first_pfn_of(chunk)), CHUNK_SIZE);
		__set_bit(chunk, absent);
		__set_bit(chunk, reserved);
		is_short = true;
	}
	empty_zero_page = memblock_alloc(PAGE_SIZE, PAGE_SIZE);
	limits[ZONE_NORMAL] = max_low_pfn;
	free_area_init(limits);
}

void __init mem_init(void)
{
	memblock_free_all();
}

void tessera_shrink(void)
{
	const gfp_t at_once = (GFP_NOWAIT & ~__GFP_KSWAPD_RECLAIM) | __GFP_NOWARN;

	drain_all_pages(NULL);
	while (nr_free_pages() >= RESERVE + CHUNK_PAGES) {
		struct page *block = alloc_pages(at_once, CHUNK_ORDER);
		unsigned int chunk;

		if (!block)
			return;
		chunk = (page_to_pfn(block) - tessera_first_pfn) / CHUNK_PAGES;
		if (host_release(chunk) < 0) {
			__free_pages(block, CHUNK_ORDER);
			return;
		}
		__set_bit(chunk, absent);
		is_short = true;
	}
}

/* Returns how many pages it has gained. */
static unsigned long grow(void)
{
	unsigned int chunk;

	for_each_set_bit(chunk, absent, TESSERA_MAX_CHUNKS) {
		struct page *block = pfn_to_page(first_pfn_of(chunk));

		if (host_regain(chunk) < 0)
			continue;
		__clear_bit(chunk, absent);
		is_short = !bitmap_empty(absent, TESSERA_MAX_CHUNKS);
		if (!__test_and_clear_bit(chunk, reserved))
			__free_pages(block, CHUNK_ORDER);
		else
			for (unsigned int page = 0; page < CHUNK_PAGES; page++)
				free_reserved_page(block + page);
		return CHUNK_PAGES;
	}
	return 0;
}

static void refill(struct work_struct *work)
{
	while (nr_free_pages() < RESERVE && grow())
		;
}

void tessera_watch_memory(void)
{
	static DECLARE_WORK(work, refill);
	static unsigned long last_try;

	if (is_short && nr_free_pages() < RESERVE / 2 && jiffies - last_try > HZ / 4) {
		last_try = jiffies;
		schedule_work(&work);
	}
}

/* An allocation that could not wait for the idle loop. With nothing to kill, Linux would panic. */
static int out_of_pages(struct notifier_block *self, unsigned long unused, void *freed)
{
	*(unsigned long *)freed += grow();
	return NOTIFY_OK;
}

static int __init watch_for_exhaustion(void)
{
	static struct notifier_block notifier = { .notifier_call = out_of_pages };

	return register_oom_notifier(&notifier);
}
pure_initcall(watch_for_exhaustion);
