/* Measures what a probe costs on this machine, by probing two functions of our own. */
#include "trace/calibrate.h"
#include "base/log.h"
#include "base/task.h"
#include "proc/status.h"
#include <errno.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

enum { BATCHES = 9, EMULATED_HITS = 128, STEPPED_HITS = 8 };
/* The programs' clock is a fast copy of ours, and may differ by a little. */
static const uint64_t CLOCK_SLACK_NS = 10 * NS_PER_MS;

/*
 * Each starts with the instruction to probe. Hidden, so as not to be reached through the GOT, in
 * which aarch64's linker gives all local labels of a section one entry.
 */
__attribute__((visibility("hidden"))) void emulated_site(void), stepped_site(void);
#if defined(__x86_64__)
__asm__(".pushsection .text\n"
	"emulated_site: call 1f\n"
	"1: ret\n"
	"stepped_site: mov %rdi, %rax\n"
	"ret\n"
	".popsection");
#elif defined(__aarch64__)
__asm__(".pushsection .text\n"
	".balign 4\n"
	"emulated_site: b 1f\n"
	"1: ret\n"
	"stepped_site: mov x1, x0\n"
	"ret\n"
	".popsection");
#endif

static int find_offset(struct dl_phdr_info *program, UNUSED size_t size, void *data)
{
	struct probe_site *site = data;

	for (int i = 0; i < program->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &program->dlpi_phdr[i];
		uint64_t within = site->address - program->dlpi_addr - segment->p_vaddr;

		if (segment->p_type == PT_LOAD && within < segment->p_filesz)
			site->offset = segment->p_offset + within;
	}
	return 1; /* the executable comes first */
}

static void add_site(struct uprobes *uprobes, void (*function)(void), enum edge edge)
{
	struct probe_site *site = vec_push(&uprobes->sites);

	*site = (struct probe_site){ .address = (uintptr_t)function,
				     .role = SITE_EDGE,
				     .detail = edge };
	dl_iterate_phdr(find_offset, site);
}

static uint64_t median_cost(void (*site)(void), int hits)
{
	uint64_t times[BATCHES];

	for (int batch = 0; batch < BATCHES; batch++) {
		uint64_t start = cpu_ns();

		for (int hit = 0; hit < hits; hit++)
			site();
		times[batch] = (cpu_ns() - start) / hits;
	}
	qsort(times, BATCHES, sizeof(*times), compare_u64);
	return MAX(times[BATCHES / 2], 1);
}

struct measurement {
	struct kernel *kernel;
	int error;
};

/* Runs on a thread of its own, whose slot is given back when it exits. */
static void measure(void *data)
{
	struct measurement *measurement = data;
	struct kernel *kernel = measurement->kernel;
	const struct state_clock *clock = &kernel->slots[0].clock;
	uint64_t began_ns = now_ns();

	kernel->emulated_ns = median_cost(emulated_site, EMULATED_HITS);
	kernel->stepped_ns = median_cost(stepped_site, STEPPED_HITS);
	if (clock->activations != BATCHES * EMULATED_HITS)
		measurement->error = -ENODATA;
	else if (clock->since_ns + CLOCK_SLACK_NS < began_ns ||
		 clock->since_ns > now_ns() + CLOCK_SLACK_NS)
		measurement->error = -ETIME;
}

static void clean_up(void *data)
{
	struct uprobes *uprobes = data;

	uprobes_disarm(uprobes);
	if (uprobes->file >= 0)
		close(uprobes->file);
	vec_free(&uprobes->sites);
}

int calibrate(struct kernel *kernel, struct task **cleaning)
{
	struct uprobes *uprobes = xcalloc(1, sizeof(*uprobes));

	*uprobes = (struct uprobes){ .program = kernel->bpf->progs.on_probe,
				     .multi = kernel->multi,
				     .pid = getpid(),
				     .file = own_program_open() };
	add_site(uprobes, emulated_site, EDGE_ACTIVE);
	add_site(uprobes, stepped_site, EDGE_IDLE);

	int error = uprobes->file < 0 ? uprobes->file
				      : kernel_add_sites(kernel, uprobes, CALIBRATION_TRACEE);
	if (!error)
		error = uprobes_arm(uprobes);
	if (!error) {
		struct measurement measurement = { .kernel = kernel };

		kernel->controls[CALIBRATION_TRACEE].window = UINT32_MAX;
		struct task *task = task_start(measure, NULL, &measurement);
		if (task)
			task_wait(task, UINT64_MAX);
		error = task ? measurement.error : -EAGAIN;
		task_release(task);
	}
	kernel_remove_sites(kernel, uprobes);
	*cleaning = task_start(clean_up, free, uprobes);
	if (!*cleaning) {
		clean_up(uprobes);
		free(uprobes);
	}
	return error;
}

int kernel_calibrate(struct kernel *kernel, struct task **cleaning)
{
	int error = calibrate(kernel, cleaning);

	if (!error) {
		log_debug("%s uprobes; an edge costs %lu ns, a stepped site %lu ns",
			  kernel->multi ? "multi" : "perf-event", kernel->emulated_ns,
			  kernel->stepped_ns);
		return 0;
	}
	if (error == -ETIME)
		log_error(
			"this process's clock is not the kernel's; run it outside its time namespace");
	else if (error == -ENODATA || error == -ESTALE)
		log_error("probes attach but do not fire on this kernel; run `ncclbpf doctor`");
	else
		log_error("cannot attach a uprobe: %s; `ncclbpf doctor` says what this host lacks",
			  strerror(-error));
	return error;
}
