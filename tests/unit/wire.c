#include "tests/unit/support.h"

Test(wire, integers_are_big_endian)
{
	struct cursor in = cursor_over(LITERAL("\xff\x01\x02\xff\xff\xff\xfe\0\0\0\1\0\0\0\2"));

	cr_assert_eq(cursor_int8(&in), -1);
	cr_assert_eq(cursor_int16(&in), 0x0102);
	cr_assert_eq(cursor_int32(&in), -2);
	cr_assert_eq(cursor_int64(&in), 0x100000002);
	cr_assert(!in.error && cursor_left(&in) == 0);
}

Test(wire, the_first_error_sticks_where_it_happened)
{
	struct cursor in = cursor_over(LITERAL("\1\2\3"));

	cursor_int8(&in);
	cr_assert_eq(cursor_int32(&in), 0);
	cr_assert_eq(cursor_int8(&in), 0);
	cursor_fail(&in, "a later reason");
	cr_assert_str_eq(in.error, "the data ends too early");
	cr_assert_eq(in.at - in.start, 1);
}

Test(wire, varints_are_zigzag)
{
	struct sink out = {0};

	sink_varint(&out, 0);
	sink_varint(&out, -1);
	sink_varint(&out, 1);
	sink_varint(&out, 150);
	assert_span(sink_span(&out), LITERAL("\x00\x01\x02\xac\x02"));
	sink_free(&out);
}

Test(wire, varints_of_every_width_round_trip)
{
	for (int bit = 0; bit < 64; bit++) {
		for (int step = -1; step <= 1; step++) {
			int64_t value = (int64_t)((UINT64_C(1) << bit) + (uint64_t)step);
			struct sink out = {0};

			sink_varint(&out, value);
			struct cursor in = cursor_over(sink_span(&out));
			cr_assert_eq(cursor_varint(&in), value);
			cr_assert_eq(out.len, varint_size(value));
			sink_free(&out);
		}
	}
}

Test(wire, an_endless_varint_is_refused)
{
	struct cursor in = cursor_over(LITERAL("\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80\x01"));

	cursor_uvarint(&in);
	cr_assert_str_eq(in.error, "a varint is too long");
}

Test(wire, null_differs_from_empty)
{
	struct cursor in = cursor_over(LITERAL("x"));

	cr_assert_null(cursor_nullable(&in, -1).data);
	cr_assert_not_null(cursor_nullable(&in, 0).data);
	cursor_nullable(&in, -2);
	cr_assert_str_eq(in.error, "a length is negative");
}
