/* A member keeps its traits when it moves, and when other registers hold it. */
#include "elf/usage.h"
#include "machine_code.h"
#include "unit.h"

/* A hash of how the one use with that number is accessed, and where its value goes; else 0. */
static uint64_t traits_of(const struct binary *binary, enum use_kind kind, uint32_t number)
{
	struct usage usage;
	uint64_t sum = 0;

	usage_read(binary, binary_text(binary), &usage);
	vec_for_each (trait, &usage.traits) {
		const struct use *use = &usage.uses.items[trait->use];

		if (use->kind == kind && use->number == number && trait->kind <= TRAIT_FLOW)
			sum += trait->hash;
	}
	usage_free(&usage);
	return sum;
}

/* Each is `a->b->count == 3`, but for the last. */
static void a_member_is_known_wherever_it_lies(UNUSED void **state)
{
	/* mov rax, [rdi + 8]; cmp dword [rax + 0x20], 3 */
	uint64_t traits = traits_of(X86("\x48\x8b\x47\x08\x83\x78\x20\x03" RET), USE_MEMBER, 0x20);

	assert_int_not_equal(traits, 0);
	/* mov rcx, [rdi + 16]; add rcx, 0x40; mov edx, [rcx + 4]; cmp edx, 3 */
	assert_int_equal(
		traits_of(X86("\x48\x8b\x4f\x10\x48\x83\xc1\x40\x8b\x51\x04\x83\xfa\x03" RET),
			  USE_MEMBER, 0x44),
		traits);
	/* ldr x1, [x0, 8]; add x1, x1, 0x104, lsl 12; ldr w2, [x1, 0x20]; cmp w2, 3 */
	assert_int_equal(traits_of(ARM64(0xf9400401, 0x91441021, 0xb9402022, 0x71000c5f, A64_RET),
				   USE_MEMBER, 0x104020),
			 traits);
	/* The first, with 4 in place of 3 */
	assert_int_not_equal(
		traits_of(X86("\x48\x8b\x47\x08\x83\x78\x20\x04" RET), USE_MEMBER, 0x20), traits);
}

static void an_index_shows_the_size_of_an_element(UNUSED void **state)
{
	/* mov eax, [rsi]; lea rax, [rax + rax * 2]; mov rdx, [rdi + rax * 8 + 0x10] */
	const struct binary *binary = X86("\x8b\x06\x48\x8d\x04\x40\x48\x8b\x54\xc7\x10" RET);

	assert_int_not_equal(traits_of(binary, USE_STRIDE, 24), 0);
	assert_int_not_equal(traits_of(binary, USE_MEMBER, 0x10), 0);
}

static void each_path_has_its_own_variables(UNUSED void **state)
{
	/* mov [rsp - 8], rdi; jz on; mov [rsp - 8], rsi; ret; on: mov rax, [rsp - 8]; mov eax, [rax
	 * + 4] */
	const struct binary *spilled = X86("\x48\x89\x7c\x24\xf8\x74\x06\x48\x89\x74\x24\xf8" RET
					   "\x48\x8b\x44\x24\xf8\x8b\x40\x04" RET);

	assert_int_equal(traits_of(spilled, USE_MEMBER, 4),
			 traits_of(X86("\x8b\x47\x04" RET), USE_MEMBER, 4));
	assert_int_not_equal(traits_of(spilled, USE_MEMBER, 4),
			     traits_of(X86("\x8b\x46\x04" RET), USE_MEMBER, 4));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_member_is_known_wherever_it_lies),
		cmocka_unit_test(an_index_shows_the_size_of_an_element),
		cmocka_unit_test(each_path_has_its_own_variables),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
