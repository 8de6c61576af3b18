/*
 * What a node's kernel shows of its hardware: sysfs, the NVIDIA driver's files and the kernel log.
 * The launcher keeps them in the folder nodeN of --state, and on-node mounts them.
 */
#pragma once

void sysfs_create(void);
/* Brings the files up to date with the ports and the planted fault. */
void sysfs_refresh(void);
