/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
#define PAGE_SIZE 4096 /* only for BCC macros that the probes do not use */
