/* Independent of the product's DWARF reader, so that one mistake cannot hide in both. */
#include "cuda/layout.h"
#include "base/base.h"
#include "common/fail.h"
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <string.h>

struct reader {
	const char *path;
	Dwarf *dwarf;
	Dwarf_Die type; /* the structure being read */
};

static bool find_struct(struct reader *reader, const char *wanted)
{
	Dwarf_Die *die = &reader->type, unit;
	for (Dwarf_CU *cu = NULL;
	     !dwarf_get_units(reader->dwarf, cu, &cu, NULL, NULL, &unit, NULL);) {
		for (int end = dwarf_child(&unit, die); !end; end = dwarf_siblingof(die, die)) {
			if (dwarf_tag(die) != DW_TAG_structure_type || dwarf_bytesize(die) <= 0)
				continue;
			const char *name = dwarf_diename(die);
			if (name && !strcmp(name, wanted))
				return true;
		}
	}
	return false;
}

/* Makes this the structure being read, and gives its size. */
static size_t enter(struct reader *reader, const char *name)
{
	if (!find_struct(reader, name))
		die("%s: no struct %s in its DWARF; the rig needs NCCL 2.22 or later", reader->path,
		    name);
	return dwarf_bytesize(&reader->type);
}

static Dwarf_Word number(Dwarf_Die *die, int name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value = 0;
	dwarf_formudata(dwarf_attr(die, name, &attribute), &value);
	return value;
}

/* `path` is like "ring.prev"; anonymous structures and unions are looked through. */
static struct field find_member(Dwarf_Die *parent, const char *path)
{
	size_t length = strcspn(path, ".");
	Dwarf_Die die, type;
	Dwarf_Attribute attribute;

	for (int end = dwarf_child(parent, &die); !end; end = dwarf_siblingof(&die, &die)) {
		const char *name = dwarf_diename(&die);
		if (dwarf_tag(&die) != DW_TAG_member ||
		    (name && (strncmp(name, path, length) != 0 || name[length])))
			continue;
		dwarf_formref_die(dwarf_attr(&die, DW_AT_type, &attribute), &type);
		dwarf_peel_type(&type, &type);

		struct field field = { 0, number(&die, DW_AT_bit_size) };
		Dwarf_Word bytes;
		if (!name || path[length])
			field = find_member(&type, name ? path + length + 1 : path);
		else if (dwarf_hasattr(&die, DW_AT_bit_offset)) /* DWARF 4: from the top bit */
			field.at = 8 * number(&die, DW_AT_byte_size) -
				   number(&die, DW_AT_bit_offset) - field.bits;
		else if (field.bits)
			field.at = number(&die, DW_AT_data_bit_offset);
		else if (!dwarf_aggregate_size(&type, &bytes))
			field.bits = 8 * bytes;
		field.at += 8 * number(&die, DW_AT_data_member_location);
		if (field.bits)
			return field;
	}
	return (struct field){ 0 };
}

static struct field member(struct reader *reader, const char *path)
{
	struct field field = find_member(&reader->type, path);
	if (!field.bits)
		die("%s: no %s.%s in its DWARF", reader->path, dwarf_diename(&reader->type), path);
	return field;
}

#define M(path) member(reader, path)
#define OPTIONAL(path) find_member(&reader->type, path)

static void read_work(struct reader *reader, struct layout *l)
{
	size_t size = enter(reader, "ncclDevKernelArgs");
	l->args = (typeof(l->args)){
		size, M("comm"), M("channelMask"), M("workStorageType"), M("workBuf"), M("workMask")
	};
	size = enter(reader, "ncclDevWorkBatch");
	l->batch = (typeof(l->batch)){
		size,	     M("workType"),    M("nextJump"),	M("offsetBase"), M("offsetBitset"),
		M("funcId"), M("nextExtends"), OPTIONAL("func")
	};
	size = enter(reader, "ncclDevWorkColl");
	l->coll = (typeof(l->coll)){ size,
				     M("channelLo"),
				     M("channelHi"),
				     M("root"),
				     M("sendbuff"),
				     M("recvbuff"),
				     { M("cbd.countLo"), M("cbd.countMid"), M("cbd.countHi") },
				     { M("cbd.chunkGrainsLo"), M("cbd.chunkGrainsMid"),
				       M("cbd.chunkGrainsHi") } };
	if (find_struct(reader, "ncclDevWorkBcast"))
		l->broadcast = (typeof(l->broadcast)){ dwarf_bytesize(&reader->type),
						       M("ringDepth"),
						       M("chunkSize"),
						       M("sendbuff"),
						       M("recvbuff"),
						       M("bytes") };
	l->p2p.size = enter(reader, "ncclDevWorkP2p");
	l->p2p.channels = M("nP2pChannels");
	l->p2p.base = M("channelBase");
	l->p2p.side[RECV] = (struct p2p_side){ M("recvAddr"),
					       M("recvBytes"),
					       M("recvRank"),
					       M("nRecvChannels"),
					       M("recvChunkSize_u32fp8"),
					       M("recvProtoLL") };
	l->p2p.side[SEND] = (struct p2p_side){ M("sendAddr"),
					       M("sendBytes"),
					       M("sendRank"),
					       M("nSendChannels"),
					       M("sendChunkSize_u32fp8"),
					       M("sendProtoLL") };
}

static void read_connections(struct reader *reader, struct layout *l)
{
	/* Renamed in 2.28, where the old name means another structure. */
	if (!find_struct(reader, "ncclKernelComm"))
		enter(reader, "ncclDevComm");
	l->comm = (typeof(l->comm)){ M("rank"),
				     M("nRanks"),
				     M("buffSizes"),
				     M("abortFlag"),
				     M("channels"),
				     OPTIONAL("workConsumed"),
				     OPTIONAL("progressCounters") };
	if (l->comm.progress.bits) {
		enter(reader, "ncclProgressCountersBlock");
		l->progress = (typeof(l->progress)){ M("completedWorkCount"), M("completedTimeNs"),
						     M("collOpActive") };
	}
	size_t size = enter(reader, "ncclDevChannel");
	l->channel = (typeof(l->channel)){ size,	   M("peers"),	    M("ring.prev"),
					   M("ring.next"), M("ring.index"), M("ring.userRanks"),
					   M("tree.up"),   M("tree.down") };
	enter(reader, "ncclDevChannelPeer");
	l->peer[RECV] = M("recv");
	l->peer[SEND] = M("send");
	size = enter(reader, "ncclConnInfo");
	l->conn = (typeof(l->conn)){ size,	M("buffs"),    M("head"),    M("tail"),
				     M("step"), M("stepSize"), M("connFifo") };
	size = enter(reader, "ncclConnFifo");
	l->slot = (typeof(l->slot)){ size, M("mode"), M("offset"), M("size") };
}

static void read_host(struct reader *reader, struct layout *l)
{
	size_t size = enter(reader, "cudaDeviceProp");
	l->device = (typeof(l->device)){ size,	     M("name"),
					 M("uuid"),  M("totalGlobalMem"),
					 M("major"), OPTIONAL("hostRegisterSupported") };
	enter(reader, "ncclComm");
	l->comm_hash = M("commHash");
	l->comm_progress = OPTIONAL("hostCountersBlock");
}

void layout_read(struct layout *layout, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		die("%s: %m", path);
	Dwarf *dwarf = dwarf_begin(fd, DWARF_C_READ);
	if (!dwarf)
		die("%s has no DWARF: name a close version that has with --layouts-from", path);

	struct reader reader = { .path = path, .dwarf = dwarf };
	read_work(&reader, layout);
	read_connections(&reader, layout);
	read_host(&reader, layout);
	dwarf_end(dwarf);
	close(fd);
}

uint64_t field_get(const void *object, struct field field)
{
	unsigned __int128 raw = 0;
	memcpy(&raw, field_address(object, field), (field.at % 8 + field.bits + 7) / 8);
	return raw >> field.at % 8 & (((unsigned __int128)1 << field.bits) - 1);
}
