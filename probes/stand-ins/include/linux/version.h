/* SPDX-License-Identifier: Apache-2.0 OR GPL-2.0-only */
/* For BCC alone: the probes ask the kernel for its features, never for its version. */
#define KERNEL_VERSION(a, b, c) (((a) << 16) + ((b) << 8) + (c))
#define LINUX_VERSION_CODE KERNEL_VERSION(5, 15, 0)
