#include "elf/layout.h"
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <string.h>

enum { MAX_STRUCT_SIZE = 64 << 20, MAX_NESTING = 8 };

static bool type_of(Dwarf_Die *die, Dwarf_Die *type)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, DW_AT_type, &attribute), type) &&
	       dwarf_peel_type(type, type) == 0;
}

/* Moves *type to that of its member, which may be in an anonymous union, and adds its offset. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool enter_member(Dwarf_Die *type, const char *name, size_t length, uint64_t *offset,
			 int depth)
{
	Dwarf_Die member, inner;
	Dwarf_Attribute attribute;

	for (int end = dwarf_child(type, &member); !end; end = dwarf_siblingof(&member, &member)) {
		const char *found = dwarf_diename(&member);
		Dwarf_Word at = 0;

		if (dwarf_tag(&member) != DW_TAG_member ||
		    (found && (strncmp(found, name, length) != 0 || found[length])) ||
		    dwarf_hasattr(&member, DW_AT_bit_size) || !type_of(&member, &inner))
			continue;
		if (dwarf_attr(&member, DW_AT_data_member_location, &attribute) &&
		    dwarf_formudata(&attribute, &at))
			continue;
		if (found ||
		    (depth < MAX_NESTING && enter_member(&inner, name, length, &at, depth + 1))) {
			*type = inner;
			*offset += at;
			return true;
		}
	}
	return false;
}

static struct field resolve(Dwarf_Die type, const char *path)
{
	uint64_t offset = 0;
	Dwarf_Word size;

	while (*path) {
		size_t length = strcspn(path, ".[");

		if (!enter_member(&type, path, length, &offset, 0))
			return (struct field){};
		for (path += length; *path == '['; path += strlen("[]"))
			if (dwarf_tag(&type) != DW_TAG_array_type || !type_of(&type, &type))
				return (struct field){};
		path += *path == '.';
	}
	if (dwarf_aggregate_size(&type, &size) || offset > MAX_STRUCT_SIZE ||
	    size > MAX_STRUCT_SIZE)
		return (struct field){};
	return (struct field){ offset, size };
}

static void read_unit(Dwarf_Die *unit, const struct layout_descriptor *descriptor,
		      struct layout *layout)
{
	Dwarf_Die type;

	for (int end = dwarf_child(unit, &type); !end; end = dwarf_siblingof(&type, &type)) {
		if (dwarf_tag(&type) != DW_TAG_structure_type ||
		    dwarf_hasattr(&type, DW_AT_declaration))
			continue;
		const char *name = dwarf_diename(&type);
		for (size_t id = 0; name && id < descriptor->count; id++)
			if (!layout->fields[id].size && !strcmp(name, descriptor->members[id].type))
				layout->fields[id] = resolve(type, descriptor->members[id].path);
	}
}

static bool is_wanted(const char *path, const char *const *sources)
{
	const char *name = basename(path);

	for (size_t i = 0; sources[i]; i++)
		if (strcspn(name, ".") == strlen(sources[i]) &&
		    !strncmp(name, sources[i], strlen(sources[i])))
			return true;
	return false;
}

void layout_from_dwarf(Elf *elf, const struct layout_descriptor *descriptor, struct layout *layout)
{
	Dwarf *dwarf = dwarf_begin_elf(elf, DWARF_C_READ, NULL);
	Dwarf_Die die;

	*layout = (struct layout){};
	for (Dwarf_CU *unit = NULL;
	     dwarf && !dwarf_get_units(dwarf, unit, &unit, NULL, NULL, &die, NULL);) {
		const char *path = dwarf_diename(&die);

		if (path && is_wanted(path, descriptor->sources))
			read_unit(&die, descriptor, layout);
	}
	dwarf_end(dwarf);
}

bool layout_is_sound(const struct layout_descriptor *descriptor, const struct layout *layout)
{
	for (size_t id = 0; id < descriptor->count; id++) {
		const struct field *field = &layout->fields[id];
		uint64_t limit = MAX_STRUCT_SIZE;

		for (size_t whole = 0; whole < descriptor->count; whole++)
			if (!*descriptor->members[whole].path && layout->fields[whole].size &&
			    !strcmp(descriptor->members[whole].type, descriptor->members[id].type))
				limit = MIN(limit, layout->fields[whole].size);
		if ((uint64_t)field->offset + field->size > limit)
			return false;
	}
	return true;
}
