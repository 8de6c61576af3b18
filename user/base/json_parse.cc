/*
 * The product's only C++: it hands Boost.JSON's events to flat values. Of the parsers that Debian
 * has as static libraries, that is the fastest which is still maintained.
 */
extern "C" {
#include "base/json_value.h"
}
#include <boost/json/basic_parser_impl.hpp>
#include <cstdlib>
#include <cstring>
#include <new>

namespace
{

using boost::json::error_code;
using boost::json::string_view;

constexpr size_t SHORT_TEXT = 16;

/* Each event returns whether the parser is to go on. */
class value_writer
{
      public:
	static constexpr size_t max_object_size = SIZE_MAX, max_array_size = SIZE_MAX,
				max_key_size = SIZE_MAX, max_string_size = SIZE_MAX;

	string_view source;
	json_room room = {};
	json_cutoff *cutoff = nullptr;
	bool is_whole = false;

	bool on_document_begin(error_code &)
	{
		is_whole = false;
		depth = 0;
		key = "";
		hash = 0;
		return true;
	}

	bool on_document_end(error_code &)
	{
		return is_whole = true;
	}

	bool on_object_begin(error_code &)
	{
		return open(VALUE_OBJECT);
	}

	bool on_array_begin(error_code &)
	{
		return open(VALUE_ARRAY);
	}

	bool on_object_end(size_t, error_code &)
	{
		return close();
	}

	bool on_array_end(size_t, error_code &)
	{
		return close();
	}

	bool on_key_part(string_view part, size_t, error_code &)
	{
		return append(part);
	}

	bool on_string_part(string_view part, size_t, error_code &)
	{
		return append(part);
	}

	bool on_key(string_view last_part, size_t length, error_code &)
	{
		key = end_text(last_part, length);
		hash = key_hash(key, length);
		parents[depth - 1]->key_bits |= key_bit(hash);
		return true;
	}

	bool on_string(string_view last_part, size_t length, error_code &error)
	{
		json_value *value = add(VALUE_TEXT);

		value->text = end_text(last_part, length);
		if (depth != 1 || !cutoff)
			return true;
		parents[0]->descendants = value - parents[0];
		is_whole = cutoff(parents[0], value);
		if (is_whole)
			error = boost::json::error::extra_data;
		return !is_whole;
	}

	bool on_int64(int64_t integer, string_view, error_code &)
	{
		add(VALUE_INTEGER)->integer = integer;
		return true;
	}

	bool on_uint64(uint64_t too_large, string_view, error_code &)
	{
		add(VALUE_REAL)->real = static_cast<double>(too_large);
		return true;
	}

	/* This release's own conversion can be off in the last digit. */
	bool on_double(double, string_view digits, error_code &)
	{
		memcpy(room.texts, digits.data(), digits.size());
		room.texts[digits.size()] = '\0';
		add(VALUE_REAL)->real = strtod(room.texts, nullptr);
		return true;
	}

	bool on_bool(bool is_true, error_code &)
	{
		return add(is_true ? VALUE_TRUE : VALUE_FALSE);
	}

	bool on_null(error_code &)
	{
		return add(VALUE_NULL);
	}

	/* A whole record is given at once, and comments are not allowed, so these never come. */
	static bool on_number_part(string_view, error_code &)
	{
		return true;
	}

	static bool on_comment_part(string_view, error_code &)
	{
		return true;
	}

	static bool on_comment(string_view, error_code &)
	{
		return true;
	}

      private:
	json_value *parents[MAX_JSON_DEPTH + 1] = {};
	size_t depth = 0;
	const char *key = ""; /* of the next value */
	uint16_t hash = 0;

	json_value *add(value_kind kind)
	{
		json_value *value = room.values++;

		*value = { static_cast<uint8_t>(kind), hash, 0, key, { 0 } };
		key = "";
		return value;
	}

	bool open(value_kind kind)
	{
		return (parents[depth++] = add(kind));
	}

	bool close()
	{
		depth--;
		parents[depth]->descendants = room.values - parents[depth] - 1;
		return true;
	}

	bool append(string_view part)
	{
		/* Nearly all are short, and a copy of fixed length takes no call. */
		if (part.size() <= SHORT_TEXT && part.data() >= source.data() &&
		    part.data() + SHORT_TEXT <= source.end())
			memcpy(room.texts, part.data(), SHORT_TEXT);
		else
			memcpy(room.texts, part.data(), part.size());
		room.texts += part.size();
		return true;
	}

	const char *end_text(string_view last_part, size_t length)
	{
		append(last_part);
		*room.texts++ = '\0';
		return room.texts - length - 1;
	}
};

boost::json::parse_options limited_depth()
{
	boost::json::parse_options options;

	options.max_depth = MAX_JSON_DEPTH;
	return options;
}

} // namespace

struct json_parser {
	boost::json::basic_parser<value_writer> events{ limited_depth() };
};

json_parser *json_parser_new(void)
{
	return new (std::nothrow) json_parser;
}

void json_parser_free(json_parser *parser)
{
	delete parser;
}

bool json_parse(json_parser *parser, const char *text, size_t length, json_cutoff *cutoff,
		json_room *room)
{
	value_writer &writer = parser->events.handler();
	error_code error;

	writer.source = { text, length };
	writer.room = *room;
	writer.cutoff = cutoff;
	writer.is_whole = false;
	parser->events.reset();
	parser->events.write_some(false, text, length, error);
	if (writer.is_whole)
		*room = writer.room;
	return writer.is_whole;
}
