/* SPDX-License-Identifier: GPL-2.0 */
/* Memory is coherent or uncached, so this only guides layout. */
#ifndef _ASM_TESSERA_CACHE_H
#define _ASM_TESSERA_CACHE_H

#define L1_CACHE_SHIFT	6
#define L1_CACHE_BYTES	(1 << L1_CACHE_SHIFT)

#endif
