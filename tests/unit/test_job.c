#include "proc/job.h"
#include "unit.h"

#define POD "0a1b2c3d-1111-2222-3333-444455556666"
#define POD_SYSTEMD "0a1b2c3d_1111_2222_3333_444455556666"
#define STATIC_POD "0a1b2c3d111122223333444455556666"
#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OTHER_ID "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define SLURM_V2 "0::/system.slice/slurmstepd.scope"
#define OWN_SYSTEMD "0::/user.slice/user-1000.slice/user@1000.service"

static void names_the_job_of_a_cgroup(UNUSED void **state)
{
	static const struct {
		const char *text, *job, *step, *pod, *container;
	} examples[] = {
		{ SLURM_V2 "/job_8812/step_0/user/task_3\n", "8812", "0", "", "" },
		{ "0::/system.slice/n1_slurmstepd.scope/job_7/step_batch/user\n", "7", "batch", "",
		  "" },
		{ "5:cpu:/system.slice/slurmd.service\n4:freezer:/slurm/uid_1000/job_9/step_extern\n0::/\n",
		  "9", "extern", "", "" },
		{ "4:cpuset:/slurm_n1/uid_0/job_9\n", "9", "", "", "" },
		{ SLURM_V2 "/system\n", "", "", "", "" },
		{ "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" POD_SYSTEMD
		  ".slice/cri-containerd-" ID ".scope\n",
		  "", "", POD, ID },
		{ "0::/kubepods.slice/kubepods-pod" POD_SYSTEMD ".slice/crio-" ID
		  ".scope/container\n",
		  "", "", POD, ID },
		{ "3:memory:/kubepods/besteffort/pod" POD "/" ID "\n", "", "", POD, ID },
		{ "1:name=systemd:/system.slice/containerd.service/kubepods-pod" POD_SYSTEMD
		  ".slice:cri-containerd:" ID "\n",
		  "", "", POD, ID },
		{ "0::/kubepods/pod" STATIC_POD "/" ID "\n", "", "", STATIC_POD, ID },
		/* As a tracer in a cgroup namespace of its own sees it. */
		{ "0::/../../pod" POD "/" ID "\n", "", "", POD, ID },
		{ "0::/system.slice/docker-" ID ".scope\n", "", "", "", ID },
		{ OWN_SYSTEMD "/user.slice/libpod-" ID ".scope\n", "", "", "", ID },
		/* Folders that the process made below its own. */
		{ SLURM_V2 "/job_5/step_1/user/slurm/job_6/step_2\n", "5", "1", "", "" },
		{ "0::/docker/" ID "/docker/" OTHER_ID "\n", "", "", "", ID },
		{ OWN_SYSTEMD "/slurm/job_6/step_2/pod" POD "\n", "", "", "", "" },
		{ "0::/job_6\n", "", "", "", "" },
		{ "", "", "", "", "" },
	};

	for (size_t i = 0; i < ARRAY_LEN(examples); i++) {
		struct job job;

		job_parse_cgroups(examples[i].text, &job);
		assert_string_equal(job.slurm_job, examples[i].job);
		assert_string_equal(job.slurm_step, examples[i].step);
		assert_string_equal(job.pod, examples[i].pod);
		assert_string_equal(job.container, examples[i].container);
	}
}

static void selects_by_any_of_its_names(UNUSED void **state)
{
	static const char *const selecting[] = {
		"88", "88.batch", "88.BATCH", POD, ID, "0123456789AB", ("containerd://" ID),
	};
	static const char *const others[] = {
		"", "8", "881", "88.0", "88.", "0a1b2c3d", "0123456789a", OTHER_ID, "docker://",
	};
	const struct job job = {
		.slurm_job = "88", .slurm_step = "batch", .pod = POD, .container = ID
	};
	const struct job none = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(selecting); i++) {
		assert_true(job_matches(&job, selecting[i]));
		assert_false(job_matches(&none, selecting[i]));
	}
	for (size_t i = 0; i < ARRAY_LEN(others); i++)
		assert_false(job_matches(&job, others[i]) || job_matches(&none, others[i]));
}

static void a_run_id_names_a_job_that_has_no_other_name(UNUSED void **state)
{
	const struct job bare = { .run_id = POD }, brief = { .run_id = "42" };
	const struct job contained = { .container = ID, .run_id = "42" };

	assert_string_equal(job_name(&bare), POD);
	assert_string_equal(job_name(&contained), ID);
	assert_true(job_matches(&bare, POD) && job_matches(&bare, "0a1b2c3d-111"));
	assert_true(job_matches(&brief, "42") && job_matches(&contained, "42"));
	assert_false(job_matches(&bare, "0a1b") || job_matches(&bare, POD "0") ||
		     job_matches(&brief, "4") || job_matches(&brief, "421"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_the_job_of_a_cgroup),
		cmocka_unit_test(selects_by_any_of_its_names),
		cmocka_unit_test(a_run_id_names_a_job_that_has_no_other_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
