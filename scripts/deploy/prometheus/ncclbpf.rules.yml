# Recording and alerting rules for `ncclbpf serve`. docs/metrics.md explains each.
# They need a scrape at least once a minute, and one Prometheus that sees all of a job's nodes.
groups:
  - name: ncclbpf-rates
    rules:
      # Probed counters grow only while the probes are in, so their rates are divided by this.
      - record: process:ncclbpf_coverage:ratio_rate5m
        expr: rate(ncclbpf_covered_seconds_total[5m]) / (rate(ncclbpf_traced_seconds_total[5m]) > 0)
      - record: process:ncclbpf_probe_cost:ratio_rate5m
        expr: rate(ncclbpf_probe_cost_seconds_total[5m]) / (rate(ncclbpf_traced_seconds_total[5m]) > 0)

      - record: rank:ncclbpf_proxy_state:ratio_rate5m
        expr: |
          rate(ncclbpf_proxy_seconds_total[5m])
          / ignoring (state) group_left () (sum without (state) (rate(ncclbpf_proxy_seconds_total[5m])) > 0)
      - record: rank:ncclbpf_proxy_ops:rate5m
        expr: |
          rate(ncclbpf_proxy_ops_total[5m])
          / on (job, instance, job_id, pid, library) group_left () (process:ncclbpf_coverage:ratio_rate5m > 0)
      - record: rank:ncclbpf_coll_calls:rate5m
        expr: |
          rate(ncclbpf_coll_calls_total[5m])
          / on (job, instance, job_id, pid, library) group_left () (process:ncclbpf_coverage:ratio_rate5m > 0)
      - record: rank:ncclbpf_coll_bytes:rate5m
        expr: |
          rate(ncclbpf_coll_bytes_total[5m])
          / on (job, instance, job_id, pid, library) group_left () (process:ncclbpf_coverage:ratio_rate5m > 0)
      - record: rank:ncclbpf_net_ops:rate5m
        expr: |
          rate(ncclbpf_net_ops_total[5m])
          / on (job, instance, job_id, pid, library) group_left () (process:ncclbpf_coverage:ratio_rate5m > 0)
      # An operation that was posted before its window has no known size, and is given the mean.
      - record: rank:ncclbpf_net_bytes:rate5m
        expr: |
          rank:ncclbpf_net_ops:rate5m
          * rate(ncclbpf_net_bytes_total[5m]) / (rate(ncclbpf_net_sized_ops_total[5m]) > 0)
          or rank:ncclbpf_net_ops:rate5m == 0
      - record: rank:ncclbpf_sched_runnable:ratio_rate5m
        expr: rate(ncclbpf_sched_runnable_seconds_total[5m]) / (rate(ncclbpf_sched_accounted_seconds_total[5m]) > 0)

      - record: process:ncclbpf_hpx_idle:ratio_rate5m
        expr: |
          sum without (state) (rate(ncclbpf_hpx_seconds_total{state="idle"}[5m]))
          / (sum without (state) (rate(ncclbpf_hpx_seconds_total{state!="unknown"}[5m])) > 0)
      - record: process:ncclbpf_rocm_calls:rate5m
        expr: |
          rate(ncclbpf_rocm_calls_total[5m])
          / on (job, instance, job_id, pid, library) group_left () (process:ncclbpf_coverage:ratio_rate5m > 0)

      - alert: NcclProxyStarved
        # Threads that yield to each other also wait, but for microseconds at a time.
        expr: |
          rank:ncclbpf_sched_runnable:ratio_rate5m >= 0.25
            and rate(ncclbpf_sched_runnable_seconds_total[5m]) >= 0.0005 * rate(ncclbpf_sched_timeslices_total[5m])
          or rank:ncclbpf_sched_runnable:ratio_rate5m
            and rate(ncclbpf_sched_throttled_seconds_total[5m]) >= 0.15 * rate(ncclbpf_sched_accounted_seconds_total[5m])
            and rate(ncclbpf_sched_throttled_seconds_total[5m]) >= rate(ncclbpf_sched_runnable_seconds_total[5m]) / 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The proxy of rank {{ $labels.rank }} on {{ $labels.instance }} waits for a CPU {{ $value | humanizePercentage }} of the time.
          description: "`ncclbpf attach -d 10 -p {{ $labels.pid }}` there names who takes its CPU, or the quota."

  # All ranks leave a collective together, so the one that spends the least time inside comes last.
  - name: ncclbpf-stragglers
    rules:
      # Only ranks whose arrival can be told.
      - record: rank:ncclbpf_rank_inside:ratio_rate5m
        expr: |
          rate(ncclbpf_rank_inside_seconds_total[5m]) / (rate(ncclbpf_rank_sampled_seconds_total[5m]) > 0)
          and increase(ncclbpf_rank_samples_total[5m]) >= 20
          and ncclbpf_rank_observable == 1
      # The upper median, so of two ranks the one that waits.
      - record: comm:ncclbpf_rank_inside:median_ratio_rate5m
        expr: |
          min by (comm) (
            rank:ncclbpf_rank_inside:ratio_rate5m
            >= on (comm) group_left () (quantile by (comm) (0.5, rank:ncclbpf_rank_inside:ratio_rate5m) - 1e-9)
          )
      # The share of the time for which the others wait for a rank. Its own waits elsewhere excuse it.
      - record: rank:ncclbpf_rank_lag:ratio_rate5m
        expr: |
          comm:ncclbpf_rank_inside:median_ratio_rate5m
          - on (comm) group_right () (
            rank:ncclbpf_rank_inside:ratio_rate5m
            + rate(ncclbpf_rank_elsewhere_seconds_total[5m]) / rate(ncclbpf_rank_sampled_seconds_total[5m])
          )
      # Large, past the noise of sampling, and of 2 ms or more on each of 4 or more collectives.
      - record: rank:ncclbpf_rank_late:ratio_rate5m
        expr: |
          (rank:ncclbpf_rank_lag:ratio_rate5m >= 0.25)
            > on (comm) group_left () (comm:ncclbpf_rank_inside:median_ratio_rate5m / 2)
          and rank:ncclbpf_rank_lag:ratio_rate5m >= 4 * sqrt(0.5 / increase(ncclbpf_rank_samples_total[5m]))
          and rank:ncclbpf_rank_lag:ratio_rate5m >= 0.002 * rate(ncclbpf_rank_launched_total[5m])
          and increase(ncclbpf_rank_launched_total[5m]) >= 4

      - alert: NcclStraggler
        # In a ring, a rank that has not sent is late. In a tree it may be waiting for its children,
        # so it is named only if every node is seen and no other has a late rank.
        expr: |
          rank:ncclbpf_rank_late:ratio_rate5m and on (comm) (
            sum by (comm) (rate(ncclbpf_rank_inside_not_ring_seconds_total[5m]))
              <= sum by (comm) (rate(ncclbpf_rank_inside_seconds_total[5m])) / 10
            or count by (comm) (count by (comm, instance) (rank:ncclbpf_rank_late:ratio_rate5m)) == 1
              and count by (comm) (count by (comm, instance) (rank:ncclbpf_rank_inside:ratio_rate5m))
                >= max by (comm) (ncclbpf_comm_nodes)
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Rank {{ $labels.rank }} on {{ $labels.instance }} keeps the others waiting {{ $value | humanizePercentage }} of the time.
          description: Look at what pid {{ $labels.pid }} runs between collectives, and at the clocks of its GPU.

  - name: ncclbpf-faults
    rules:
      # A receive may wait for long in a process that goes on with other collectives.
      - record: rank:ncclbpf_proxy_stuck_seconds:halted
        expr: |
          ncclbpf_proxy_stuck_seconds > 0
          unless on (job, instance, pid) increase(ncclbpf_rank_launched_total[5m]) > 0
      - alert: NcclJobStuck
        expr: |
          max by (job_id) (rank:ncclbpf_proxy_stuck_seconds:halted{job_id!=""}) >= 10 * 60
          or max by (instance) (rank:ncclbpf_proxy_stuck_seconds:halted{job_id=""}) >= 10 * 60
        labels:
          severity: critical
        annotations:
          summary: "{{ with $labels.job_id }}Job {{ . }}{{ else }}A job on {{ $labels.instance }}{{ end }} has not moved for {{ $value | humanizeDuration }}."
          description: Run `ncclbpf snapshot` on all its nodes and give the output to `ncclbpf diagnose`, which names the rank.
      - alert: NcclMismatch
        expr: ncclbpf_coll_mismatches_total > 0
        labels:
          severity: critical
        annotations:
          summary: Ranks on {{ $labels.instance }} passed different counts or types to one {{ $labels.op }}.
          description: This can corrupt results without an error. `ncclbpf attach` names the ranks if it happens again.
      - alert: RocmProfilerFailing
        expr: |
          ncclbpf_rocm_failures_total{function=~".*config.*"} > 0
          or increase(ncclbpf_rocm_failures_total[5m]) > 0
          or increase(ncclbpf_rocm_empty_samples_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The profiler in pid {{ $labels.pid }} on {{ $labels.instance }} may be collecting nothing.
          description: Its calls of {{ $labels.function }} fail or return no records. `ncclbpf attach -d 10 -p {{ $labels.pid }}` says more.

  - name: ncclbpf-tracer
    rules:
      - alert: NcclbpfLosingEvents
        expr: sum by (instance) (increase(ncclbpf_lost_events_total[5m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ $labels.instance }} is losing events.
          description: A ring buffer or a map is full, so mismatches, collectives or peers may go uncounted.
      - alert: NcclbpfSamplerBlocked
        expr: max by (instance, pid) (ncclbpf_sampler_blocked_seconds) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ $labels.instance }} cannot read the memory of pid {{ $labels.pid }}.
          description: The process may be stuck in the kernel or in a driver. While this lasts, NcclJobStuck cannot fire for it.
      - alert: NcclbpfSeriesLeftOut
        expr: increase(ncclbpf_left_out_total[5m]) > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: ncclbpf on {{ $labels.instance }} has more series in the group {{ $labels.group }} than it exports.
          description: Sums over that group are too low.
      - alert: NcclbpfNotProbing
        expr: count by (instance) (process:ncclbpf_coverage:ratio_rate5m == 0)
        for: 10m
        labels:
          severity: info
        annotations:
          summary: ncclbpf on {{ $labels.instance }} has no probes in {{ $value }} of the libraries that it follows.
          description: Its log says why. Hangs and stragglers are still seen wherever NCCL's memory can be read.
      - alert: NcclbpfDown
        expr: up == 0 and on (job, instance) max_over_time(ncclbpf_build_info[60m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ $labels.instance }} has stopped answering.
          description: Jobs on that node are not being watched.
