/* The records of `attach -j` that `report` reads or prints too. docs/fleet.md describes them. */
#pragma once
#include "output/summary.h"

/* Adds a figure's labels, name and value to a "counter" record. */
void figure_put_json(json_t *record, const struct figure *figure);
/* Adds the row's tags, such as "op". */
void tags_put_json(json_t *record, const struct row *row);
/* A rank or a GPU: null if negative. */
void json_put_known(json_t *record, const char *key, int value);

/* Orders rows whose keys have no thread, communicator, rank or peer by what is left. */
int row_compare_tags(const struct row *left, const struct row *right);

/* Appends the whole run's "totals", "pace" and "witness" records to an array. */
void add_run_records(json_t *records, const struct reading *reading);

/* What a "totals" record calls each kind of row; NULL for those that have no such record. */
extern const char *const stored_kinds[ROW_KIND_COUNT];
/* What its "lacks" calls the roles that counters need; NULL for the others. */
extern const char *const stored_roles[SITE_ROLE_COUNT];
/* The order of its "seen" and "filled". Stored files depend on it: only ever append. */
extern const enum total stored_totals[];
extern const size_t stored_total_count;

/*
 * Long lists of numbers are packed into a string, 5 bits a base64 character, the lowest first, with
 * the sixth bit set on all but a number's last. That keeps each line within the 1,024 bytes that
 * srun passes on in one piece, and is read many times faster than a JSON array.
 */
enum { MAX_PACKED_NUMBER = 13 }; /* characters */

/* Appends a number and a NUL, and returns the address of the NUL. */
char *pack_number(char *end, uint64_t number);
/* Gives how many there were, or -1 if the text is damaged or has more than `most`. */
ssize_t unpack_numbers(const char *text, uint64_t *numbers, size_t most);
