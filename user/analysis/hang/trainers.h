/* The part of cluster_build() that joins processes by their trainers' ranks. */
#pragma once
#include "analysis/hang/job_graph.h"

/* Lists the cluster's trainers, and makes one job of the GPUs of each launch. */
void trainers_find(struct cluster *cluster);
/*
 * Gives each job its trainers, and adds a job for each launch that has no GPU. `job_of_root` has,
 * for the GPU that stands for a job, that job's index plus 1.
 */
void trainers_place(struct cluster *cluster, const size_t *job_of_root);
