/* Rows without their zeros, which are three quarters of a stored one. A fleet has millions. */
#pragma once
#include "model/row.h"

/* For each row, a bit for each of its words and then those that are not 0. */
typedef VEC(uint64_t) packed_rows;

/* Takes the row over. */
void rows_pack(packed_rows *packed, const struct row *row);
/*
 * Gives the row at *place, which starts as 0, and moves that on; false after the last. The row's
 * histogram stays the list's.
 */
bool rows_unpack(const packed_rows *packed, size_t *place, struct row *row);
void packed_rows_free(packed_rows *packed);
