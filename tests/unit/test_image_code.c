/* The choice of instructions to probe, on code that compilers rarely write when asked to. */
#include "elf/plan.h"
#include "machine_code.h"
#include "unit.h"

enum { NO_SITE = -1 };

#define ENDBR "\xf3\x0f\x1e\xfa"
#define PUSH "\x53"
#define POP "\x5b"
#define GROW_STACK "\x48\x83\xec\x08"
#define CLEAR_THIRD "\x31\xd2"
#define THIRD_IS(byte) "\xba" byte "\0\0\0"
#define CALL "\xe8\0\x10\0\0"
#define JUMP_AWAY "\xe9\0\x10\0\0"
#define IF_ZERO(distance) "\x74" distance

#define A64_PUSH 0xa9bf7bfd
#define A64_POP 0xa8c17bfd
#define A64_CLEAR_THIRD 0x52800002
#define A64_CALL 0x94000400
#define A64_JUMP_AWAY 0x14000400

/* The site's distance from the entry. */
static int entry_site(const struct binary *binary, unsigned arguments, bool emulated)
{
	struct function function;
	struct image image = {};

	assert_true(function_decode(binary, binary_text(binary), &function));
	bool planned = plan_entry(binary, &image, &function, arguments, SITE_COLLECTIVE, 0);
	function_free(&function);
	assert_int_equal(image.sites[0].emulated, emulated);
	return planned ? (int)(image.sites[0].address - START) : NO_SITE;
}

static void an_entry_site_sees_the_arguments_once_a_call(UNUSED void **state)
{
	assert_int_equal(entry_site(X86(PUSH POP RET), 7, true), 0);
	assert_int_equal(entry_site(X86(ENDBR PUSH POP RET), 7, true), 4);
	assert_int_equal(entry_site(X86(GROW_STACK CALL RET), 6, true), 4);
	assert_int_equal(entry_site(X86(GROW_STACK CALL RET), 7, false), 0);
	assert_int_equal(entry_site(X86(CLEAR_THIRD CALL RET), 2, true), 2);
	assert_int_equal(entry_site(X86(CLEAR_THIRD CALL RET), 3, false), 0);
	/* Loops that lead back to the second instruction, and to the first. */
	assert_int_equal(entry_site(X86(ENDBR IF_ZERO("\xfe") RET), 1, false), 0);
	assert_int_equal(entry_site(X86(ENDBR IF_ZERO("\xfa") RET), 1, false), NO_SITE);

	assert_int_equal(entry_site(ARM64(A64_PUSH, A64_CALL, A64_RET), 8, true), 4);
	assert_int_equal(entry_site(ARM64(A64_CLEAR_THIRD, A64_CALL, A64_RET), 3, false), 0);
}

static struct operand third_argument_at_end(const struct binary *binary)
{
	struct function function;

	assert_true(function_decode(binary, binary_text(binary), &function));
	struct operand value = function.code.items[function.code.len - 1].arguments[2];
	function_free(&function);
	return value;
}

static void a_constant_holds_on_every_path_or_is_unknown(UNUSED void **state)
{
	assert_true(value_is(
		third_argument_at_end(X86(THIRD_IS("\15") IF_ZERO("\5") THIRD_IS("\15") CALL)),
		BASE_CONSTANT, 13));
	assert_int_equal(
		third_argument_at_end(X86(THIRD_IS("\15") IF_ZERO("\5") THIRD_IS("\16") CALL)).base,
		BASE_UNKNOWN);
	assert_int_equal(third_argument_at_end(X86(THIRD_IS("\15") CALL CALL)).base, BASE_UNKNOWN);
	/* A multiplication writes the register without naming it. */
	assert_int_equal(third_argument_at_end(X86(THIRD_IS("\15") "\xf7\xe1" CALL)).base,
			 BASE_UNKNOWN);
	/* An atomic instruction that capstone does not know. */
	assert_int_equal(third_argument_at_end(ARM64(A64_CLEAR_THIRD, 0xb8e10002, A64_CALL)).base,
			 BASE_UNKNOWN);
}

static int count_exits(const struct binary *binary)
{
	struct function function;
	instruction_list exits = {};

	assert_true(function_decode(binary, binary_text(binary), &function));
	int count = function_exits(binary, &function, &exits) ? (int)exits.len : NO_SITE;
	function_free(&function);
	vec_free(&exits);
	return count;
}

static void exits_are_returns_and_tail_calls(UNUSED void **state)
{
	assert_int_equal(count_exits(X86(PUSH IF_ZERO("\2") POP RET POP JUMP_AWAY)), 2);
	/* A switch, and then a jump out of a live frame to code that cannot be followed. */
	assert_int_equal(count_exits(X86(PUSH "\xff\xe0" POP RET)), 1);
	assert_int_equal(count_exits(X86(PUSH JUMP_AWAY)), NO_SITE);
	assert_int_equal(count_exits(ARM64(A64_PUSH, A64_CALL, A64_POP, A64_JUMP_AWAY)), 1);
	assert_int_equal(count_exits(ARM64(A64_PUSH, A64_JUMP_AWAY)), NO_SITE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_entry_site_sees_the_arguments_once_a_call),
		cmocka_unit_test(a_constant_holds_on_every_path_or_is_unknown),
		cmocka_unit_test(exits_are_returns_and_tail_calls),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
