#!/bin/bash
# For Prolog= in slurm.conf: traces and records each job on this node until epilog.sh ends that.
# It always succeeds, since Slurm drains a node whose prolog fails.
# shellcheck source=scripts/deploy/slurm/settings.sh
. "${0%/*}/settings.sh" || exit 0
name=$SLURM_JOB_ID.$SLURMD_NODENAME

[ "$trace_jobs" = yes ] || exit 0
umask 027
mkdir -p "$results" /run/ncclbpf || exit 0
# The tracer holds the lock.
exec 9>"/run/ncclbpf/$name" && flock --nonblock 9 || exit 0
# From Slurm 26.05 a job's cgroup is named by its SLUID, unless CgroupJobIdPaths is set.
NCCLBPF_HOST=$SLURMD_NODENAME start_apart ncclbpf attach --budget 0.25 --record "$records" \
	--job "$SLURM_JOB_ID${SLURM_JOB_SLUID:+,$SLURM_JOB_SLUID}" --per-thread -j \
	</dev/null >>"$results/$name.json" 2>>"$results/$name.log"
echo $! >&9
exit 0
