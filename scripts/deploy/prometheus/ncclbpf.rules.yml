# Recording and alerting rules for `ncclbpf serve`. docs/metrics.md explains each.
# They need a scrape at least once a minute, and one Prometheus that sees all of a job's nodes.
groups:
  - name: ncclbpf-rates
    rules:
      # Who a process is, for the alerts. Exporters before 0.2 tell only a communicator's rank.
      - record: process:ncclbpf_identity:info
        expr: |
          ncclbpf_process_info
          or on (job, instance, pid) topk by (job, instance, pid) (1,
            group by (job, instance, pid, rank) (ncclbpf_rank_observable or ncclbpf_sched_accounted_seconds_total)
          )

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
          max by (job, instance, job_id, pid, gpu) (
            rank:ncclbpf_sched_runnable:ratio_rate5m >= 0.25
              and rate(ncclbpf_sched_runnable_seconds_total[5m]) >= 0.0005 * rate(ncclbpf_sched_timeslices_total[5m])
            or rank:ncclbpf_sched_runnable:ratio_rate5m
              and rate(ncclbpf_sched_throttled_seconds_total[5m]) >= 0.15 * rate(ncclbpf_sched_accounted_seconds_total[5m])
              and rate(ncclbpf_sched_throttled_seconds_total[5m]) >= rate(ncclbpf_sched_runnable_seconds_total[5m]) / 3
          )
          * on (job, instance, pid) group_left (host, rank, global_rank, job_key, pod_namespace, pod_name) process:ncclbpf_identity:info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The proxy of {{ with or $labels.global_rank $labels.rank }}rank {{ . }}{{ else }}GPU {{ $labels.gpu }}{{ end }} on {{ or $labels.host $labels.instance }} waits for a CPU {{ $value | humanizePercentage }} of the time.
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
      # One long standstill would swamp the rates, and is no lateness.
      - record: rank:ncclbpf_rank_late:ratio_rate5m
        expr: |
          (rank:ncclbpf_rank_lag:ratio_rate5m >= 0.25)
            > on (comm) group_left () (comm:ncclbpf_rank_inside:median_ratio_rate5m / 2)
          and rank:ncclbpf_rank_lag:ratio_rate5m >= 4 * sqrt(0.5 / increase(ncclbpf_rank_samples_total[5m]))
          and rank:ncclbpf_rank_lag:ratio_rate5m >= 0.002 * rate(ncclbpf_rank_launched_total[5m])
          and increase(ncclbpf_rank_launched_total[5m]) >= 4
          unless on (job, instance, pid) max_over_time(ncclbpf_process_still_seconds[5m]) >= 1 * 60

      - alert: NcclStraggler
        # In a ring, a rank that has not sent is late. In a tree it may be waiting for its children,
        # so it is named only if every node is seen and no other has a late rank.
        expr: |
          max by (job, instance, job_id, pid, gpu) (
            rank:ncclbpf_rank_late:ratio_rate5m and on (comm) (
              sum by (comm) (rate(ncclbpf_rank_inside_not_ring_seconds_total[5m]))
                <= sum by (comm) (rate(ncclbpf_rank_inside_seconds_total[5m])) / 10
              or count by (comm) (count by (comm, instance) (rank:ncclbpf_rank_late:ratio_rate5m)) == 1
                and count by (comm) (count by (comm, instance) (rank:ncclbpf_rank_inside:ratio_rate5m))
                  >= max by (comm) (ncclbpf_comm_nodes)
            )
          )
          * on (job, instance, pid) group_left (host, rank, global_rank, job_key, pod_namespace, pod_name) process:ncclbpf_identity:info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The others wait for {{ with or $labels.global_rank $labels.rank }}rank {{ . }}{{ else }}GPU {{ $labels.gpu }}{{ end }} on {{ or $labels.host $labels.instance }} {{ $value | humanizePercentage }} of the time.
          description: Look at what pid {{ $labels.pid }} runs between collectives, and at the clocks of its GPU.

  # In a ring all links carry the same data, so the one that is busy for longest is the slowest.
  - name: ncclbpf-links
    rules:
      - record: link:ncclbpf_link_busy:ratio_rate5m
        expr: rate(ncclbpf_link_busy_seconds_total{traffic="collective"}[5m])
      # A receiver that is late is so on all its links. It is the `peer` of their senders.
      - record: link:ncclbpf_link_unready:ratio_rate5m
        expr: |
          max by (comm, peer) (
            label_replace(rate(ncclbpf_link_unready_seconds_total{traffic="collective"}[5m]), "peer", "$1", "rank", "(.+)")
          )
      # The share of the time for which it was busy, and no late receiver can have been the reason.
      - record: link:ncclbpf_link_sure:ratio_rate5m
        expr: |
          link:ncclbpf_link_busy:ratio_rate5m - on (comm, peer) group_left () link:ncclbpf_link_unready:ratio_rate5m
          or link:ncclbpf_link_busy:ratio_rate5m unless on (comm, peer) link:ncclbpf_link_unready:ratio_rate5m
      # Seconds for each piece of data; a sample is added, for a link that was never seen busy.
      - record: link:ncclbpf_link_cost:seconds_rate5m
        expr: (link:ncclbpf_link_busy:ratio_rate5m + 0.001) / (rate(ncclbpf_link_fifo_steps_total[5m]) > 0)
      - record: link:ncclbpf_link_cost_alone:seconds_rate5m
        expr: |
          (rate(ncclbpf_link_busy_alone_seconds_total{traffic="collective"}[5m]) + 0.001)
          / (rate(ncclbpf_link_fifo_steps_total[5m]) > 0)
      # Against the better quarter of its communicator's links. Links that are busy together may
      # share their adapter's rate or each have a limit of its own, so the lesser of both counts.
      - record: link:ncclbpf_link_slowness_plain:ratio_rate5m
        expr: |
          link:ncclbpf_link_cost:seconds_rate5m
          / on (comm) group_left () quantile by (comm) (0.25, link:ncclbpf_link_cost:seconds_rate5m)
      - record: link:ncclbpf_link_slowness:ratio_rate5m
        expr: |
          (
            link:ncclbpf_link_cost_alone:seconds_rate5m
              / on (comm) group_left () quantile by (comm) (0.25, link:ncclbpf_link_cost_alone:seconds_rate5m)
              < link:ncclbpf_link_slowness_plain:ratio_rate5m
            or link:ncclbpf_link_slowness_plain:ratio_rate5m
          ) * link:ncclbpf_link_sure:ratio_rate5m / (link:ncclbpf_link_busy:ratio_rate5m > 0)
      # Senders to one rank share its adapter, so each answers only for what it is slower than they.
      - record: link:ncclbpf_link_slowness_own:ratio_rate5m
        expr: |
          link:ncclbpf_link_slowness:ratio_rate5m / clamp_min(
            (
              sum by (comm, peer) (link:ncclbpf_link_slowness:ratio_rate5m)
              - on (comm, peer) group_right () link:ncclbpf_link_slowness:ratio_rate5m
            ) / on (comm, peer) group_left () clamp_min(count by (comm, peer) (link:ncclbpf_link_slowness:ratio_rate5m) - 1, 1),
            1
          )
      # The share of the time that it costs. One that is seldom busy in a transfer holds nothing up.
      - record: link:ncclbpf_link_slow:ratio_rate5m
        expr: |
          link:ncclbpf_link_sure:ratio_rate5m * (1 - 1 / (link:ncclbpf_link_slowness_own:ratio_rate5m >= 1.5)) >= 0.05
          unless link:ncclbpf_link_sure:ratio_rate5m
            < on (comm) group_left () (0.3 * min by (comm) (rank:ncclbpf_rank_inside:ratio_rate5m))
          unless on (job, instance, pid) max_over_time(ncclbpf_process_still_seconds[5m]) >= 1 * 60

      # The far end is named in the text, since a label that changed would fire the alert again.
      - alert: NcclSlowLink
        expr: |
          max by (job, instance, job_id, pid, gpu, adapter) (link:ncclbpf_link_slow:ratio_rate5m)
          * on (job, instance, pid) group_left (host, rank, global_rank, job_key, pod_namespace, pod_name) process:ncclbpf_identity:info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: >-
            The link from rank {{ or $labels.global_rank $labels.rank }} on {{ or $labels.host $labels.instance }} ({{ $labels.adapter }})
            {{- range printf "topk(1, link:ncclbpf_link_slow:ratio_rate5m{instance=%q, pid=%q, adapter=%q})" $labels.instance $labels.pid $labels.adapter | query }}
            {{- range printf "topk(1, process:ncclbpf_identity:info and on (job, instance, pid) ncclbpf_rank_observable{comm=%q, rank=%q})" .Labels.comm .Labels.peer | query }}
            to rank {{ or .Labels.global_rank .Labels.rank }} on {{ or .Labels.host .Labels.instance }}
            {{- end }}{{ end }}
            is slower than its peers, which costs up to {{ $value | humanizePercentage }} of the time.
          description: "`ncclbpf attach -d 10 -j` on the job's nodes, given to `ncclbpf report`, has its rate and what the kernel knows of both ends."

  - name: ncclbpf-faults
    rules:
      # A receive may wait for long in a process that goes on with other collectives.
      - record: rank:ncclbpf_proxy_stuck_seconds:halted
        expr: |
          ncclbpf_proxy_stuck_seconds > 0
          unless on (job, instance, pid) increase(ncclbpf_rank_launched_total[2m]) > 0
      - record: job:ncclbpf_stuck_seconds:max
        expr: max by (job_key) (ncclbpf_process_still_seconds and ncclbpf_process_waiting == 1)
      # The ranks are named in the text, since a label that changed would fire the alert again.
      - alert: NcclJobStuck
        # The last two parts are for exporters before 0.2.
        expr: |
          label_replace(job:ncclbpf_stuck_seconds:max >= 2 * 60, "job_id", "$1", "job_key", "(.+)")
          or on (job_id) max by (job_id) (
            rank:ncclbpf_proxy_stuck_seconds:halted{job_id!=""} unless on (job, instance) ncclbpf_following
          ) >= 2 * 60
          or max by (instance) (
            rank:ncclbpf_proxy_stuck_seconds:halted{job_id=""} unless on (job, instance) ncclbpf_following
          ) >= 2 * 60
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ with $labels.job_id }}Job {{ . }}{{ else }}A job on {{ $labels.instance }}{{ end }}
            has not moved for {{ $value | humanizeDuration }}.
            {{- $ranks := printf "ncclbpf_process_info{job_key=%q}" $labels.job_key }}
            {{- with printf "topk(3, %s and on (job, instance, pid) ncclbpf_process_waiting == 0)" $ranks | query }}
            Not seen to wait, so perhaps waited for:
            {{- range $i, $_ := . }}{{ if $i }},{{ end }}
            rank {{ or .Labels.global_rank .Labels.rank }} on {{ .Labels.host }}{{ end }}.
            {{- else }}{{ range printf "topk(1, %s)" $ranks | query }}
            All its ranks wait, such as rank {{ or .Labels.global_rank .Labels.rank }} on {{ .Labels.host }}.
            {{- end }}{{ end }}
          description: "`ncclbpf diagnose` names the rank, from the recorder's folders or from `ncclbpf snapshot` on all the job's nodes."
      - alert: NcclMismatch
        expr: |
          sum by (job_id) (label_replace(ncclbpf_coll_mismatches_total, "job_id", "$1", "job_key", "(.+)")) > 0
        labels:
          severity: critical
        annotations:
          summary: >-
            Ranks of {{ with $labels.job_id }}job {{ . }}{{ else }}a job{{ end }} passed different counts or types
            {{- range printf "topk(1, ncclbpf_coll_mismatches_total{job_id=%q} or ncclbpf_coll_mismatches_total{job_key=%q}) * on (job, instance) group_left (host) ncclbpf_build_info" $labels.job_id $labels.job_id | query }}
            to one {{ .Labels.op }} on {{ .Labels.host }}{{ end }}.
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
          summary: The profiler in pid {{ $labels.pid }} on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} may be collecting nothing.
          description: Its calls of {{ $labels.function }} fail or return no records. `ncclbpf attach -d 10 -p {{ $labels.pid }}` says more.

  - name: ncclbpf-tracer
    rules:
      - alert: NcclbpfLosingEvents
        expr: sum by (instance) (increase(ncclbpf_lost_events_total[5m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} is losing events.
          description: A ring buffer or a map is full, so mismatches, collectives or peers may go uncounted.
      - alert: NcclbpfSamplerBlocked
        expr: max by (instance, pid) (ncclbpf_sampler_blocked_seconds) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} cannot read the memory of pid {{ $labels.pid }}.
          description: The process may be stuck in the kernel or in a driver. While this lasts, NcclJobStuck cannot fire for it.
      - alert: NcclbpfSeriesLeftOut
        expr: increase(ncclbpf_left_out_total[5m]) > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} has more series in the group {{ $labels.group }} than it exports.
          description: Sums over that group are too low.
      - alert: NcclbpfNotProbing
        expr: count by (instance) (process:ncclbpf_coverage:ratio_rate5m == 0)
        for: 10m
        labels:
          severity: info
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} has no probes in {{ $value }} of the libraries that it follows.
          description: Its log says why. Hangs and stragglers are still seen wherever NCCL's memory can be read.
      - alert: NcclbpfNotFollowing
        expr: ncclbpf_following < 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} {{ if $value }}finds new jobs only seconds late{{ else }}cannot follow new jobs{{ end }}.
          description: Its /healthz says why, and `ncclbpf doctor` there has the remedy.
      - alert: NcclbpfNotRecording
        expr: ncclbpf_unwritten_files > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} cannot write its records.
          description: Its storage is full or does not answer. The records wait in memory, and a restart loses them.
      - alert: NcclbpfDown
        expr: up == 0 and on (job, instance) max_over_time(ncclbpf_build_info[60m])
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ncclbpf on {{ printf "last_over_time(ncclbpf_build_info{instance=%q}[1h])" $labels.instance | query | first | label "host" }} has stopped answering.
          description: Jobs on that node are not being watched.
