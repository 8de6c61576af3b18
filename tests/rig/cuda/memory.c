/*
 * The stand-in libcuda's memory. Device memory is host memory. What processes share lies in a
 * memfd, and a handle to it is the exporter's pid and descriptor.
 *
 * Hidden memory stands for a driver's VM_IO mapping, which no other process can read. It is mapped
 * for writing only: the CPU can still read it, but process_vm_readv() refuses. Its last pages,
 * where NCCL keeps a connection's head, tail and sizes, are secret memory, which /proc/PID/mem
 * refuses too. Only they are, because secret memory counts against the limit on locked memory.
 */
#include "cuda/memory.h"
#include "common/fail.h"
#include "common/options.h"
#include <cuda.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { DEVICE_GRANULARITY = 2 << 20, SECRET_BYTES = 8192 };

/* A memfd. Its address is cuMem's handle. */
struct allocation {
	int fd;
	int secret_fd; /* -1 unless it is hidden */
	size_t size, cleared;
	_Atomic int references;
	CUmemAllocationProp properties;
};

struct mapping {
	char *memory;
	size_t size;
	struct allocation *allocation;
};

struct shared_handle {
	pid_t pid;
	int fd;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static VEC(struct mapping) mappings;

static int checked(long fd)
{
	if (fd < 0)
		die("cannot make or import shared memory: %m");
	return fd;
}

static int open_handle(const void *handle)
{
	struct shared_handle shared;

	memcpy(&shared, handle, sizeof(shared));
	int exporter = checked(syscall(SYS_pidfd_open, shared.pid, 0));
	int fd = checked(syscall(SYS_pidfd_getfd, exporter, shared.fd, 0));
	close(exporter);
	return fd;
}

static void write_handle(void *handle, int fd)
{
	memcpy(handle, &(struct shared_handle){ getpid(), fd }, sizeof(struct shared_handle));
}

/* A file is a whole number of pages. If it is hidden, a handle to its secret part follows them. */
static struct allocation *adopt(int fd)
{
	struct allocation *allocation = xcalloc(1, sizeof(*allocation));
	struct shared_handle secret;
	struct stat status;

	checked(fstat(fd, &status));
	allocation->fd = fd;
	allocation->size = status.st_size & -(size_t)getpagesize();
	allocation->secret_fd = pread(fd, &secret, sizeof(secret), allocation->size) > 0
					? open_handle(&secret)
					: -1;
	allocation->references = 1;
	allocation->properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
	allocation->properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
	return allocation;
}

static size_t secret_size(void)
{
	return roundup(SECRET_BYTES, getpagesize());
}

static struct allocation *create(size_t size, bool hidden)
{
	int fd = checked(memfd_create("gpu", MFD_CLOEXEC));
	struct shared_handle secret;

	checked(ftruncate(fd, size));
	struct allocation *allocation = adopt(fd);
	if (!hidden || size < secret_size())
		return allocation;
	allocation->secret_fd = syscall(SYS_memfd_secret, O_CLOEXEC);
	if (allocation->secret_fd < 0)
		die("a hidden FIFO needs memfd_secret(), which is on from Linux 6.5: %m");
	checked(ftruncate(allocation->secret_fd, secret_size()));
	write_handle(&secret, allocation->secret_fd);
	checked(pwrite(fd, &secret, sizeof(secret), size));
	return allocation;
}

static void release(struct allocation *allocation)
{
	if (--allocation->references)
		return;
	close(allocation->fd);
	if (allocation->secret_fd >= 0)
		close(allocation->secret_fd);
	free(allocation);
}

static void *map(void *at, size_t size, int protection, int flags, int fd)
{
	void *memory = mmap(at, size, protection, flags | (at ? MAP_FIXED : 0), fd, 0);

	if (memory == MAP_FAILED)
		die("mmap: %m");
	return memory;
}

/* The mapping takes over one reference. */
static void *add_mapping(void *at, size_t size, struct allocation *allocation)
{
	bool hidden = allocation->secret_fd >= 0;
	char *memory =
		map(at, size, PROT_WRITE | (hidden ? 0 : PROT_READ), MAP_SHARED, allocation->fd);

	if (hidden)
		map(memory + size - secret_size(), secret_size(), PROT_READ | PROT_WRITE,
		    MAP_SHARED, allocation->secret_fd);
	pthread_mutex_lock(&lock);
	*vec_push(&mappings) = (struct mapping){ memory, size, allocation };
	pthread_mutex_unlock(&lock);
	return memory;
}

/* Gives the mapping that holds the address, or zeros. */
static struct mapping find_mapping(const char *address, bool removes)
{
	struct mapping found = { 0 };

	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < mappings.len && !found.memory; i++) {
		const struct mapping *each = &mappings.items[i];
		if (address < each->memory || address >= each->memory + each->size)
			continue;
		found = *each;
		if (removes)
			vec_swap_remove(&mappings, i);
	}
	pthread_mutex_unlock(&lock);
	return found;
}

/* Puts private memory in the place of a mapping, if there is one, and gives its size. */
static size_t remove_mapping(void *memory, int protection)
{
	struct mapping found = find_mapping(memory, true);

	if (found.memory) {
		map(memory, found.size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1);
		release(found.allocation);
	}
	return found.size;
}

void memory_note_cleared(const void *memory, size_t size)
{
	struct allocation *allocation = find_mapping(memory, false).allocation;

	if (allocation && !allocation->cleared)
		allocation->cleared = size;
}

size_t memory_size(const void *memory)
{
	const struct allocation *allocation = find_mapping(memory, false).allocation;

	return allocation ? allocation->cleared : malloc_usable_size((void *)memory);
}

/* Plain allocations, which move into a memfd when they are exported */

CUresult cuMemAlloc(CUdeviceptr *memory, size_t size)
{
	return posix_memalign((void **)memory, getpagesize(), size) ? CUDA_ERROR_OUT_OF_MEMORY
								    : CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr memory)
{
	remove_mapping((void *)memory, PROT_READ | PROT_WRITE);
	free((void *)memory);
	return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **memory, size_t size, UNUSED unsigned flags)
{
	if (!options.hidden_fifo)
		return cuMemAlloc((CUdeviceptr *)memory, size);
	size = roundup(size, getpagesize());
	*memory = add_mapping(NULL, size, create(size, true));
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *memory)
{
	if (!options.hidden_fifo)
		return cuMemFree((CUdeviceptr)memory);
	munmap(memory, remove_mapping(memory, PROT_NONE));
	return CUDA_SUCCESS;
}

/* NCCL exports only whole pages that it has just allocated, and that are zero or unused. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr memory)
{
	size_t size = malloc_usable_size((void *)memory) & -(size_t)getpagesize();
	struct allocation *allocation = create(size, false);

	add_mapping((void *)memory, size, allocation);
	write_handle(handle, allocation->fd);
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *memory, CUipcMemHandle handle, UNUSED unsigned flags)
{
	struct allocation *allocation = adopt(open_handle(&handle));

	*memory = (CUdeviceptr)add_mapping(NULL, allocation->size, allocation);
	return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr memory)
{
	size_t size = remove_mapping((void *)memory, PROT_NONE);

	return munmap((void *)memory, size) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

/* cuMem, in which a program makes an allocation and maps it in separate steps */

static bool is_on_host(const CUmemAllocationProp *properties)
{
	return properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE;
}

/* Host memory is not rounded up further, so that what NCCL puts last is in the last pages. */
CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
				       UNUSED CUmemAllocationGranularity_flags which)
{
	*granularity = is_on_host(properties) ? getpagesize() : DEVICE_GRANULARITY;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *properties, UNUSED unsigned long long flags)
{
	bool hidden = is_on_host(properties) && (options.hidden_fifo || options.hidden_relay_fifo);
	struct allocation *allocation = create(size, hidden);

	allocation->properties = *properties;
	*handle = (uintptr_t)allocation;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	release((struct allocation *)handle);
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
	struct allocation *allocation = find_mapping(address, false).allocation;

	if (!allocation)
		return CUDA_ERROR_INVALID_VALUE;
	allocation->references++;
	*handle = (uintptr_t)allocation;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
						CUmemGenericAllocationHandle handle)
{
	*properties = ((struct allocation *)handle)->properties;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *memory, size_t size, UNUSED size_t alignment,
			     UNUSED CUdeviceptr hint, UNUSED unsigned long long flags)
{
	*memory = (CUdeviceptr)map(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr memory, size_t size)
{
	return munmap((void *)memory, size) ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr memory, size_t size, size_t offset,
		  CUmemGenericAllocationHandle handle, UNUSED unsigned long long flags)
{
	struct allocation *allocation = (struct allocation *)handle;

	if (offset)
		return CUDA_ERROR_NOT_SUPPORTED;
	allocation->references++;
	add_mapping((void *)memory, size, allocation);
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr memory, UNUSED size_t size)
{
	return remove_mapping((void *)memory, PROT_NONE) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* A mapping is readable and writable from the start. */
CUresult cuMemSetAccess(UNUSED CUdeviceptr memory, UNUSED size_t size,
			UNUSED const CUmemAccessDesc *users, UNUSED size_t count)
{
	return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
	struct mapping found = find_mapping((char *)address, false);

	if (start)
		*start = (CUdeviceptr)found.memory;
	if (size)
		*size = found.size;
	return found.memory ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type,
				      UNUSED unsigned long long flags)
{
	const struct allocation *allocation = (struct allocation *)handle;

	if (type == CU_MEM_HANDLE_TYPE_FABRIC)
		write_handle(shared, allocation->fd);
	else
		*(int *)shared = fcntl(allocation->fd, F_DUPFD_CLOEXEC, 0);
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
					CUmemAllocationHandleType type)
{
	if (type == CU_MEM_HANDLE_TYPE_FABRIC)
		*handle = (uintptr_t)adopt(open_handle(shared));
	else
		*handle = (uintptr_t)adopt(checked(fcntl((intptr_t)shared, F_DUPFD_CLOEXEC, 0)));
	return CUDA_SUCCESS;
}
