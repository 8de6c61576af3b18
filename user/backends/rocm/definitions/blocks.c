/* The figures are those that aqlprofile, ROCm's library for the counters, reports for a whole GPU.
 */
#include "backends/rocm/definitions/blocks.h"
#include <string.h>

enum family_bit {
	VEGA = 1,
	MI100_MI200 = 2,
	MI300 = 4,
	GFX10 = 8,
	GFX11 = 16,
	GFX12 = 32,
	GFX9 = VEGA | MI100_MI200 | MI300,
	ANY = GFX9 | GFX10 | GFX11 | GFX12,
};

/* A name such as gfx9 or gfx11 matches no GPU, so ROCm never works out its dimensions. */
static const struct gpu_family {
	uint32_t first, last; /* architectures */
	enum family_bit bit;
	uint8_t xccs, engines, arrays, wgps; /* each within the one before; 0 if it has none */
} families[] = {
	{ 0x900, 0x906, VEGA, 0, 4, 0, 0 },    { 0x908, 0x90a, MI100_MI200, 0, 8, 0, 0 },
	{ 0x940, 0x950, MI300, 8, 4, 0, 0 },   { 0x1010, 0x103f, GFX10, 0, 4, 2, 0 },
	{ 0x1100, 0x115f, GFX11, 0, 6, 2, 8 }, { 0x1200, 0x1201, GFX12, 0, 4, 2, 8 },
};

/* The parts of the GPU of which each has its own copies of a block. */
enum { WHOLE = 0, ENGINE = 1, ARRAY = ENGINE | 2, WGP = ARRAY | 4 };

static const struct counter_block {
	const char *name;
	enum family_bit families;
	uint8_t parts, instances;
} blocks[] = {
	{ "CPC", ANY, WHOLE, 1 },
	{ "CPF", ANY, WHOLE, 1 },
	{ "GRBM", ANY, WHOLE, 1 },
	{ "GDS", GFX9 | GFX10 | GFX11, WHOLE, 1 },
	{ "GCR", GFX10 | GFX11 | GFX12, WHOLE, 1 },
	{ "SPI", ANY, ENGINE, 1 },
	{ "SX", GFX9 | GFX10 | GFX11, ENGINE, 1 },
	{ "SQ", GFX9 | GFX10, ENGINE, 1 },
	{ "SQ", GFX11 | GFX12, WGP, 1 },
	{ "TA", GFX9, ENGINE, EXTENT_OF_UNITS | 16 },
	{ "TD", GFX9, ENGINE, EXTENT_OF_UNITS | 16 },
	{ "TCP", GFX9, ENGINE, EXTENT_OF_UNITS | 16 },
	{ "TA", GFX10 | GFX11, ENGINE, 16 },
	{ "TCP", GFX11, ARRAY, 16 },
	{ "TA", GFX12, ARRAY, 2 },
	{ "TD", GFX12, ARRAY, 2 },
	{ "TCP", GFX12, ARRAY, 2 },
	{ "TCA", VEGA, WHOLE, 2 },
	{ "TCA", MI100_MI200 | MI300, WHOLE, 32 },
	{ "TCC", VEGA | MI300, WHOLE, 16 },
	{ "TCC", MI100_MI200, WHOLE, 32 },
	{ "GCEA", VEGA | GFX10 | GFX11, WHOLE, 16 },
	{ "GCEA", MI100_MI200 | MI300, WHOLE, 32 },
	{ "GL1A", GFX10, ARRAY, 8 },
	{ "GL1C", GFX10, ARRAY, 8 },
	{ "GL1A", GFX11, ARRAY, 4 },
	{ "GL1C", GFX11 | GFX12, ARRAY, 4 },
	{ "GL1A", GFX12, ARRAY, 1 },
	{ "GL2A", GFX10 | GFX11, WHOLE, 32 },
	{ "GL2A", GFX12, WHOLE, 4 },
	{ "GL2C", GFX10 | GFX11 | GFX12, WHOLE, 32 },
};

static const struct gpu_family *family_of(uint32_t architecture)
{
	for (size_t i = 0; i < ARRAY_LEN(families); i++) {
		if (architecture >= families[i].first && architecture <= families[i].last)
			return &families[i];
	}
	return NULL;
}

static const struct counter_block *block_named(const char *name, enum family_bit among)
{
	for (size_t i = 0; i < ARRAY_LEN(blocks); i++) {
		if (blocks[i].families & among && !strcmp(blocks[i].name, name))
			return &blocks[i];
	}
	return NULL;
}

struct shape block_shape(uint32_t architecture, const char *name)
{
	const struct gpu_family *family = family_of(architecture);
	const struct counter_block *block = family ? block_named(name, family->bit) : NULL;
	struct shape shape = shape_single();

	if (!block)
		return (struct shape){ .kind = SHAPE_PER_INSTANCE };
	shape.extents[DIMENSION_XCC] = family->xccs;
	shape.extents[DIMENSION_SHADER_ENGINE] = block->parts >= ENGINE ? family->engines : 0;
	shape.extents[DIMENSION_SHADER_ARRAY] = block->parts >= ARRAY ? family->arrays : 0;
	shape.extents[DIMENSION_WGP] = block->parts >= WGP ? family->wgps : 0;
	shape.extents[DIMENSION_INSTANCE] = block->instances;
	return shape;
}

/* The table has every block that the gfx9 GPUs share with later ones, but not the other way round.
 */
bool block_is_foreign(uint32_t architecture, const char *name)
{
	const struct gpu_family *family = family_of(architecture);

	return family && family->bit & GFX9 && block_named(name, ANY) &&
	       !block_named(name, family->bit);
}

unsigned architecture_dimensions(uint32_t architecture)
{
	const struct gpu_family *family = family_of(architecture);

	if (!family)
		return (1 << DIMENSION_COUNT) - 1;
	/* Only the memory controllers of a GPU with several XCCs have DIMENSION_AID. */
	return 1 << DIMENSION_INSTANCE | 1 << DIMENSION_SHADER_ENGINE |
	       (family->xccs ? 1 << DIMENSION_XCC | 1 << DIMENSION_AID : 0) |
	       (family->arrays ? 1 << DIMENSION_SHADER_ARRAY : 0) |
	       (family->wgps ? 1 << DIMENSION_WGP : 0);
}
