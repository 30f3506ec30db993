/* SPDX-License-Identifier: GPL-2.0 */
/* A container runs no programs, so there is nothing to trace. */
