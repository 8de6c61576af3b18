/* Checks of what the kernel offers. Each runs in a process of its own, whose end frees all. */
#include "base/text.h"
#include "commands/doctor/doctor.h"
#include "proc/cgroup.h"
#include "proc/discovery/changes.h"
#include "proc/status.h"
#include "trace/calibrate.h"
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/utsname.h>
#include <unistd.h>

#ifdef __aarch64__
#define OLDEST_KERNEL "5.18" /* whose JIT has atomics that return a value (1902472b) */
#else
#define OLDEST_KERNEL "5.14"
#endif

static const char admin_remedy[] =
	"This kernel keeps these perf events for CAP_SYS_ADMIN; grant that too, or run it with sudo.";

void check_btf(struct result *result)
{
	if (btf__load_vmlinux_btf())
		result_set(result, OUTCOME_OK, NULL, "the kernel describes its types");
	else
		result_set(
			result, OUTCOME_FAILED,
			"In a container, mount the host's /sys/kernel/btf. Otherwise boot a kernel built with CONFIG_DEBUG_INFO_BTF, as those of Debian, Ubuntu and RHEL are.",
			"/sys/kernel/btf/vmlinux is missing or cannot be read");
}

/* Loads a program that calls `helper` with an empty buffer and a null address. 0 or -errno. */
static int load_call(enum bpf_func_id helper)
{
	const struct bpf_insn code[] = {
		{ .code = BPF_ALU64 | BPF_MOV | BPF_X,
		  .dst_reg = BPF_REG_1,
		  .src_reg = BPF_REG_10 },
		/* NOLINTNEXTLINE(misc-redundant-expression): BPF_ADD and BPF_K are both 0. */
		{ .code = BPF_ALU64 | BPF_ADD | BPF_K, .dst_reg = BPF_REG_1, .imm = -8 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_2 },
		{ .code = BPF_ALU64 | BPF_MOV | BPF_K, .dst_reg = BPF_REG_3 },
		{ .code = BPF_JMP | BPF_CALL, .imm = helper },
		{ .code = BPF_JMP | BPF_EXIT },
	};
	int fd = bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "GPL", code, ARRAY_LEN(code), NULL);

	return MIN(fd, 0);
}

void check_bpf(struct result *result)
{
	int error = load_call(BPF_FUNC_ktime_get_ns);

	if (error == -EINVAL)
		result_set(result, OUTCOME_FAILED, "Boot a kernel built with CONFIG_BPF_EVENTS.",
			   "the kernel has no BPF programs for tracing");
	else if (error)
		result_refused(result, "load a BPF program", error);
	else
		result_set(result, OUTCOME_OK, NULL, "loaded a small program");
}

/* By its effect, since a container seldom has /sys/kernel/security. */
void check_lockdown(struct result *result)
{
	if (load_call(BPF_FUNC_probe_read_kernel))
		result_set(
			result, OUTCOME_FAILED,
			"Boot with lockdown=integrity in place of lockdown=confidentiality. Until then `list`, `snapshot` and `diagnose` work, as they load no BPF.",
			"the kernel is locked down, so BPF programs may not read its memory");
	else
		result_set(result, OUTCOME_OK, NULL, "BPF programs may read the kernel's memory");
}

void check_programs(struct result *result)
{
	struct kernel kernel = { 0 };
	struct utsname host;
	int error = kernel_load(&kernel, true, 0);

	uname(&host);
	if (!error)
		result_set(result, OUTCOME_OK, NULL, "Linux %s accepts the tracer's programs",
			   host.release);
	else if (strverscmp(host.release, OLDEST_KERNEL) < 0)
		result_set(
			result, OUTCOME_FAILED,
			"Boot Linux " OLDEST_KERNEL
			" or later. Until then `list`, `snapshot` and `diagnose` work, as they load no BPF.",
			"Linux %s is too old for the tracer's programs", host.release);
	else if (error == -EACCES) /* a small program was let in, so this is the verifier's word */
		result_set(result, OUTCOME_FAILED, report_remedy,
			   "the verifier of Linux %s refuses the tracer's programs", host.release);
	else
		result_refused(result, "load the tracer's programs", error);
}

void check_uprobes(struct result *result)
{
	struct kernel kernel = { 0 };
	struct task *cleaning;
	int error = kernel_load(&kernel, false, 0) ?: calibrate(&kernel, &cleaning);

	if (!error)
		result_set(result, OUTCOME_OK, NULL, "traced itself through %s, at %s a hit",
			   kernel.multi ? "uprobe_multi" : "perf events",
			   text_duration(kernel.emulated_ns).text);
	else if (error == -ETIME)
		result_set(result, OUTCOME_FAILED, "Run it outside its time namespace.",
			   "this process's clock is not the kernel's");
	else if (error == -ENODATA || error == -ESTALE)
		result_set(
			result, OUTCOME_FAILED,
			"Run a copy of ncclbpf from a local disk. If that fails too, this kernel cannot trace, as under gVisor.",
			"probes attach but do not fire");
	else if (!kernel.multi && !kernel_has_uprobe_events())
		result_set(
			result, OUTCOME_FAILED,
			"In a container, mount /sys. Otherwise boot a kernel built with CONFIG_UPROBE_EVENTS.",
			"/sys/bus/event_source/devices/uprobe is missing");
	else if (error == -EACCES && !has_capability(CAP_SYS_ADMIN))
		result_set(result, OUTCOME_FAILED, admin_remedy, "may not attach a uprobe");
	else
		result_refused(result, "attach a uprobe", error);
}

void check_following(struct result *result)
{
	if (changes_open(NULL, NULL, true)) { /* as `serve` does, whose buffers are the larger */
		result_set(result, OUTCOME_OK, NULL, "is told of processes that start later");
		return;
	}
	int error = -errno;

	result_refused(result, "follow processes that start later", error);
	result->outcome = OUTCOME_WARNING; /* they are still found, by listing, but seconds late */
	if (error == -EACCES && !has_capability(CAP_SYS_ADMIN))
		result->remedy = admin_remedy;
}

void check_quotas(struct result *result)
{
	if (cgroups_see_host())
		result_set(result, OUTCOME_OK, NULL, "sees the CPU quotas of the host's cgroups");
	else
		result_set(
			result, OUTCOME_WARNING,
			"In a container, share the host's PID namespace and grant CAP_SYS_ADMIN, or share its cgroup namespace. Until then sched.throttled is not counted.",
			"cannot see the CPU quotas of other containers from this cgroup namespace");
}
