#include "base/quantile.h"
#include <sys/types.h>

double select_value(double *values, size_t count, size_t place)
{
	for (ssize_t low = 0, high = (ssize_t)count - 1; low < high;) {
		double pivot = values[low + scramble(low + high) % (high - low + 1)];
		ssize_t left = low, right = high;

		while (left <= right) {
			while (values[left] < pivot)
				left++;
			while (values[right] > pivot)
				right--;
			if (left <= right) {
				double swapped = values[left];

				values[left++] = values[right];
				values[right--] = swapped;
			}
		}
		low = right < (ssize_t)place ? left : low;
		high = (ssize_t)place < left ? right : high;
	}
	return values[place];
}
