"""Scanners that convert saved detections to columns without creating an object for each row.

Both release the GIL. They rely on a NUL byte at the end of the buffer, as `bytes` and `str` have:
no token contains it, so every loop stops there.
"""

cimport cython
from libc.math cimport fma, isfinite
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free, malloc, realloc, strtod
from libc.string cimport memcmp, memcpy, memmove, strncmp

import numpy as np


cdef extern from "Python.h":
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL


cdef extern from * nogil:
    """
    #ifdef _WIN32
    #include <io.h>
    #define read_descriptor _read
    #else
    #include <unistd.h>
    #define read_descriptor read
    #endif
    """
    Py_ssize_t read_descriptor(int descriptor, void* buffer, unsigned int size)


cdef enum:
    MAX_MANTISSA_DIGITS = 19  # fit in a uint64
    MAX_EXACT_EXPONENT = 22  # 1e22 is the largest power of ten that a double holds exactly
    MAX_SIGNIFICANT_DIGITS = 780  # more than any double needs for correct rounding
    MAX_EXPONENT = 100_000
    MAX_JSON_DEPTH = 200
    FILE_BUFFER_SIZE = 1 << 19
    MAX_FILE_ROW_SIZE = 1 << 16

cdef double[MAX_EXACT_EXPONENT + 1] POWERS_OF_TEN
for _exponent in range(MAX_EXACT_EXPONENT + 1):
    POWERS_OF_TEN[_exponent] = 10 ** <object>_exponent


class ScanError(ValueError):
    """Invalid input. `args` holds the expected token, its byte offset and the row index."""


# Numbers


cdef inline bint is_digit(char character) noexcept nogil:
    return c"0" <= character <= c"9"


cdef double convert_with_strtod(
    const char* start, const char* end, int64_t exponent
) noexcept nogil:
    """Return the digits from `start` to `end`, as an integer, times 10 ** `exponent`.

    The decimal point is omitted, because strtod expects that of the current locale.
    """
    cdef char[MAX_SIGNIFICANT_DIGITS + 32] buffer
    cdef int length = 0
    while start < end:
        if is_digit(start[0]) and (length or start[0] != c"0"):
            if length < MAX_SIGNIFICANT_DIGITS:
                buffer[length] = start[0]
                length += 1
            else:
                exponent += 1
        start += 1
    if not length:
        return 0
    snprintf(&buffer[length], 32, "e%lld", <long long>exponent)
    return strtod(buffer, NULL)


cdef inline bint divide_exactly(uint64_t mantissa, double divisor, double* value) noexcept nogil:
    """Store the correctly rounded quotient in `value`. Return False if it is too close to a tie."""
    cdef double high = <double>mantissa, quotient = high / divisor, correction
    if mantissa <= (<uint64_t>1) << 53:
        value[0] = quotient
        return True
    correction = (fma(-quotient, divisor, high) + <int64_t>(mantissa - <uint64_t>high)) / divisor
    value[0] = quotient + correction * (1 + 1e-9)
    return value[0] == quotient + correction * (1 - 1e-9)


cdef inline const char* parse_number(const char* cursor, double* value) noexcept nogil:
    """Parse a decimal number as `float` does. Return its end, or NULL unless it is finite."""
    cdef bint is_negative = cursor[0] == c"-", is_exponent_negative
    cdef uint64_t mantissa = 0
    cdef int64_t exponent = 0, explicit_exponent = 0, digit_count
    if is_negative or cursor[0] == c"+":
        cursor += 1
    cdef const char* start = cursor
    cdef const char* end
    while is_digit(cursor[0]):
        mantissa = 10 * mantissa + (cursor[0] - c"0")
        cursor += 1
    digit_count = cursor - start
    if cursor[0] == c".":
        cursor += 1
        while is_digit(cursor[0]):
            mantissa = 10 * mantissa + (cursor[0] - c"0")
            exponent -= 1
            cursor += 1
        digit_count -= exponent
    if not digit_count:
        return NULL
    end = cursor
    if cursor[0] == c"e" or cursor[0] == c"E":
        is_exponent_negative = cursor[1] == c"-"
        cursor += 2 if is_exponent_negative or cursor[1] == c"+" else 1
        if not is_digit(cursor[0]):
            return NULL
        while is_digit(cursor[0]):
            explicit_exponent = min(10 * explicit_exponent + (cursor[0] - c"0"), MAX_EXPONENT)
            cursor += 1
        exponent += -explicit_exponent if is_exponent_negative else explicit_exponent
    while digit_count > MAX_MANTISSA_DIGITS and (start[0] == c"0" or start[0] == c"."):
        digit_count -= start[0] == c"0"
        start += 1
    if not (
        digit_count <= MAX_MANTISSA_DIGITS
        and -MAX_EXACT_EXPONENT <= exponent <= 0
        and divide_exactly(mantissa, POWERS_OF_TEN[-exponent], value)
    ):
        value[0] = convert_with_strtod(start, end, exponent)
        if not isfinite(value[0]):
            return NULL
    if is_negative:
        value[0] = -value[0]
    return cursor


# Distinct keys


cdef struct Token:
    const char* start
    Py_ssize_t length


cdef struct Key:
    Token id
    Token name


cdef inline bint are_equal(Token first, Token second) noexcept nogil:
    if first.length != second.length:
        return False
    cdef Py_ssize_t index
    cdef char difference = 0
    for index in range(first.length):  # memcmp is slower on tokens this short
        difference |= first.start[index] ^ second.start[index]
    return not difference


cdef inline uint64_t hash_token(Token token, uint64_t state) noexcept nogil:
    """Continue the FNV-1a hash `state` over `token`."""
    cdef Py_ssize_t index
    for index in range(token.length):
        state = (state ^ <unsigned char>token.start[index]) * 0x100000001B3ULL
    return state


cdef int copy_key(Key key, Key* copy) except -1 nogil:
    """Copy the tokens of `key` to one new allocation, which starts at `copy.id.start`."""
    cdef char* data = <char*>malloc(key.id.length + key.name.length + 1)
    if not data:
        raise MemoryError
    memcpy(data, key.id.start, key.id.length)
    memcpy(data + key.id.length, key.name.start, key.name.length)
    copy[0] = Key(Token(data, key.id.length), Token(data + key.id.length, key.name.length))
    return 0


@cython.final
@cython.internal
cdef class KeyTable:
    """A hash table that numbers distinct keys in order of first occurrence."""

    cdef Key* keys
    cdef int32_t* slots  # a key's index plus 1, or 0 for an empty slot
    cdef Py_ssize_t key_count, slot_count
    cdef int32_t last_index

    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.key_count):
            free(<void*>self.keys[index].id.start)
        free(self.keys)
        free(self.slots)

    cdef int32_t get_index(self, Key key) except -1 nogil:
        """Return the index of `key`, and insert it if it is new."""
        if self.key_count and self.has_key_at(self.last_index, key):
            return self.last_index
        if 2 * self.key_count >= self.slot_count:
            self.grow()
        cdef int32_t* slot = self.find_slot(key)
        if not slot[0]:
            copy_key(key, &self.keys[self.key_count])
            self.key_count += 1
            slot[0] = self.key_count
        self.last_index = slot[0] - 1
        return self.last_index

    cdef inline bint has_key_at(self, int32_t index, Key key) noexcept nogil:
        return are_equal(self.keys[index].id, key.id) and are_equal(self.keys[index].name, key.name)

    cdef inline int32_t* find_slot(self, Key key) noexcept nogil:
        cdef uint64_t position = hash_token(key.name, hash_token(key.id, 0xCBF29CE484222325ULL))
        position = (position ^ (position >> 32)) & (self.slot_count - 1)
        while self.slots[position] and not self.has_key_at(self.slots[position] - 1, key):
            position = (position + 1) & (self.slot_count - 1)
        return &self.slots[position]

    cdef int grow(self) except -1 nogil:
        cdef Py_ssize_t index
        self.slot_count = max(2 * self.slot_count, 256)
        cdef Key* keys = <Key*>realloc(self.keys, self.slot_count // 2 * sizeof(Key))
        if keys:
            self.keys = keys
        free(self.slots)
        self.slots = <int32_t*>calloc(self.slot_count, sizeof(int32_t))
        if not (keys and self.slots):
            raise MemoryError
        for index in range(self.key_count):
            self.find_slot(keys[index])[0] = index + 1
        return 0

    cdef list list_tokens(self):
        """Return the id and the name of each key, as bytes."""
        cdef Key key
        return [
            (key.id.start[:key.id.length], key.name.start[:key.name.length])
            for key in self.keys[:self.key_count]
        ]


# COCO results


cdef inline const char* skip_whitespace(const char* cursor) noexcept nogil:
    while cursor[0] == c" " or cursor[0] == c"\n" or cursor[0] == c"\r" or cursor[0] == c"\t":
        cursor += 1
    return cursor


@cython.final
@cython.internal
cdef class JsonCursor:
    """A position in a JSON document. Each method consumes tokens and the whitespace after them."""

    cdef const char* start
    cdef const char* position
    cdef const char* end
    cdef Py_ssize_t row
    cdef int descriptor
    cdef Py_ssize_t unread_size  # of the file, beyond `end`

    cdef inline int fill_buffer(self) except -1 nogil:
        """Read from `descriptor` until the buffer holds the next row, or the rest of the file."""
        cdef char* buffer = <char*>self.start
        cdef Py_ssize_t read_size, size = self.end - self.position
        while self.unread_size and size < MAX_FILE_ROW_SIZE:
            memmove(buffer, self.position, size)
            self.position = buffer
            read_size = min(FILE_BUFFER_SIZE - size, self.unread_size)
            read_size = read_descriptor(self.descriptor, buffer + size, read_size)
            if read_size <= 0:
                return self.fail("the rest of the file")
            self.unread_size -= read_size
            size += read_size
            buffer[size] = 0
            self.end = buffer + size
        self.position = skip_whitespace(self.position)
        return 0

    cdef int fail(self, const char* expected) except -1 nogil:
        with gil:
            raise ScanError(expected.decode("ascii"), self.position - self.start, self.row)

    cdef inline bint accept(self, char character) noexcept nogil:
        if self.position[0] != character:
            return False
        self.position = skip_whitespace(self.position + 1)
        return True

    cdef inline bint accept_literal(self, const char* literal, Py_ssize_t length) noexcept nogil:
        if strncmp(self.position, literal, length):
            return False
        self.position = skip_whitespace(self.position + length)
        return True

    cdef inline int expect(self, char character, const char* description) except -1 nogil:
        return 0 if self.accept(character) else self.fail(description)

    cdef inline int read_number(self, double* value, const char* description) except -1 nogil:
        """Read a number, which may be quoted."""
        cdef int quote_length = self.position[0] == c'"'
        cdef const char* end = parse_number(self.position + quote_length, value)
        if not end or (quote_length and end[0] != c'"'):
            return self.fail(description)
        self.position = skip_whitespace(end + quote_length)
        return 0

    cdef inline int read_string(self, Token* token) except -1 nogil:
        """Read a string with its quotes, and leave its escape sequences as they are."""
        cdef const char* cursor = self.position + 1
        if self.position[0] != c'"':
            return self.fail("a string")
        while cursor[0] != c'"':
            if cursor[0] == c"\\":
                cursor += 1
            if <unsigned char>cursor[0] < c" ":
                self.position = cursor
                return self.fail("a closing quote")
            cursor += 1
        token[0] = Token(self.position, cursor + 1 - self.position)
        self.position = skip_whitespace(cursor + 1)
        return 0

    cdef inline int read_scalar(self, Token* token, const char* description) except -1 nogil:
        """Read a string or a number."""
        cdef double value
        if self.position[0] == c'"':
            return self.read_string(token)
        cdef const char* end = parse_number(self.position, &value)
        if not end:
            return self.fail(description)
        token[0] = Token(self.position, end - self.position)
        self.position = skip_whitespace(end)
        return 0

    cdef inline int read_name(self, Token* token) except -1 nogil:
        return 0 if self.accept_literal("null", 4) else self.read_scalar(token, "a name")

    cdef inline int read_box(self, double* box) except -1 nogil:
        cdef const char* description = "a bbox of four finite numbers"
        cdef int index
        for index in range(4):
            self.expect(c"," if index else c"[", description)
            self.read_number(&box[index], description)
        return self.expect(c"]", description)

    cdef int skip_value(self, int depth) except -1 nogil:
        cdef Token token
        cdef char first = self.position[0]
        cdef char closing_bracket = c"}" if first == c"{" else c"]"
        if first == c'"' or is_digit(first):
            return self.read_scalar(&token, "a value")
        if not (self.accept(c"{") or self.accept(c"[")):
            if (
                self.accept_literal("null", 4)
                or self.accept_literal("true", 4)
                or self.accept_literal("false", 5)
                or self.accept_literal("NaN", 3)  # Python's json module writes these three
                or self.accept_literal("Infinity", 8)
                or self.accept_literal("-Infinity", 9)
            ):
                return 0
            return self.read_scalar(&token, "a value")
        if depth == MAX_JSON_DEPTH:
            return self.fail("at most 200 levels of nesting")
        if self.accept(closing_bracket):
            return 0
        while True:
            if first == c"{":
                self.read_string(&token)
                self.expect(c":", "a colon")
            self.skip_value(depth + 1)
            if not self.accept(c","):
                return self.expect(closing_bracket, "a comma or a closing bracket")


cdef struct Result:
    Key image
    Key category
    double box[4]
    double score


cdef inline bint is_key(Token token, const char* key, Py_ssize_t length) noexcept nogil:
    return token.length == length + 2 and not memcmp(token.start + 1, key, length)


cdef int read_result(JsonCursor cursor, Result* result) except -1 nogil:
    """Read one object of the results array."""
    cdef const char* start = cursor.position
    cdef Token key, absent = Token(start, 0)
    cdef bint has_box = False, has_score = False
    cdef double angle
    result.image = result.category = Key(absent, absent)
    cursor.expect(c"{", "an object with image_id, category_id, bbox and score")
    while True:
        cursor.read_string(&key)
        cursor.expect(c":", "a colon")
        if is_key(key, "bbox", 4):
            cursor.read_box(result.box)
            has_box = True
        elif is_key(key, "score", 5):
            cursor.read_number(&result.score, "a finite number as score")
            has_score = True
        elif is_key(key, "image_id", 8):
            cursor.read_scalar(&result.image.id, "a number or a string as image_id")
        elif is_key(key, "category_id", 11):
            cursor.read_scalar(&result.category.id, "a number or a string as category_id")
        elif is_key(key, "file_name", 9):
            cursor.read_name(&result.image.name)
        elif is_key(key, "category_name", 13):
            cursor.read_name(&result.category.name)
        elif is_key(key, "rotation", 8) or is_key(key, "angle", 5):
            if not cursor.accept_literal("null", 4):
                cursor.read_number(&angle, "a number as rotation")
                if angle:
                    cursor.position = key.start
                    cursor.fail("an axis-aligned bbox, without a rotation")
        else:
            cursor.skip_value(0)
        if not cursor.accept(c","):
            break
    cursor.expect(c"}", "a comma or a closing brace")
    if has_box and has_score and result.image.id.length and result.category.id.length:
        return 0
    cursor.position = start
    if not result.image.id.length:
        return cursor.fail("an object with an image_id")
    if not result.category.id.length:
        return cursor.fail("an object with a category_id")
    return cursor.fail("an object with a score" if has_box else "an object with a bbox")


def scan_coco_results(bytes content):
    cdef JsonCursor cursor = JsonCursor()
    cursor.position = cursor.start = content
    cursor.end = cursor.start + len(content)
    return scan_results(cursor, len(content))


def scan_coco_results_file(int descriptor, Py_ssize_t size):
    cdef char[::1] buffer = np.zeros(FILE_BUFFER_SIZE + 1, np.byte)
    cdef JsonCursor cursor = JsonCursor()
    cursor.position = cursor.end = cursor.start = &buffer[0]
    cursor.descriptor, cursor.unread_size = descriptor, size
    return scan_results(cursor, size)


cdef tuple scan_results(JsonCursor cursor, Py_ssize_t size):
    """Read the results array at `cursor`, in a document of `size` bytes."""
    cdef Py_ssize_t column
    # The pages of unused rows are never written, so they take no memory.
    capacity = size // len('{"image_id":1,"category_id":1,"bbox":[1,1,1,1],"score":1}') + 1
    cdef int32_t[::1] image_index = np.empty(capacity, np.int32)
    cdef int32_t[::1] category_index = np.empty(capacity, np.int32)
    cdef double[:, ::1] boxes = np.empty((capacity, 4))
    cdef double[::1] scores = np.empty(capacity)
    cdef KeyTable images = KeyTable(), categories = KeyTable()
    cdef Result result
    with nogil:
        cursor.fill_buffer()
        cursor.expect(c"[", "an array of results")
        while not cursor.accept(c"]"):
            if cursor.row:
                cursor.expect(c",", "a comma or a closing bracket")
            read_result(cursor, &result)
            image_index[cursor.row] = images.get_index(result.image)
            category_index[cursor.row] = categories.get_index(result.category)
            for column in range(4):
                boxes[cursor.row, column] = result.box[column]
            scores[cursor.row] = result.score
            cursor.row += 1
            cursor.fill_buffer()
        if cursor.position != cursor.end or cursor.unread_size:
            cursor.fail("the end of the file after the array")
    arrays = image_index.base, category_index.base, boxes.base, scores.base
    columns = [array[:cursor.row] for array in arrays]
    return *columns, images.list_tokens(), categories.list_tokens()


# Text rows


cdef inline bint is_blank(char character) noexcept nogil:
    return character == c" " or character == c"\t" or character == c"\r"


cdef inline const char* trim_end(const char* start, const char* end) noexcept nogil:
    while end > start and is_blank((end - 1)[0]):
        end -= 1
    return end


cdef const char* parse_last_fields(
    const char* start, const char* end, double* values, Py_ssize_t count
) noexcept nogil:
    """Parse the last `count` fields of a line. Return the end of its label, or NULL on failure."""
    cdef const char* field
    while count:
        count -= 1
        field = end
        while field > start and not is_blank((field - 1)[0]):
            field -= 1
        if field == end or parse_number(field, &values[count]) != end:
            return NULL
        end = trim_end(start, field)
    return end


def scan_text_rows(str text, Py_ssize_t column_count):
    cdef Py_ssize_t size, row = 0, line = 0
    cdef const char* start = PyUnicode_AsUTF8AndSize(text, &size)
    capacity = text.count("\n") + 1
    cdef int32_t[::1] line_index = np.empty(capacity, np.int32)
    cdef int32_t[::1] label_index = np.empty(capacity, np.int32)
    cdef double[:, ::1] numbers = np.empty((capacity, column_count))
    cdef KeyTable labels = KeyTable()
    cdef const char* cursor = start
    cdef const char* line_end
    cdef const char* label_end
    with nogil:
        while cursor < start + size:
            line_end = cursor
            while line_end < start + size and line_end[0] != c"\n":
                line_end += 1
            label_end = trim_end(cursor, line_end)
            if label_end > cursor:
                label_end = parse_last_fields(cursor, label_end, &numbers[row, 0], column_count)
                if not label_end:
                    with gil:
                        raise ScanError("finite numbers", cursor - start, line)
                label_index[row] = labels.get_index(
                    Key(Token(cursor, 0), Token(cursor, label_end - cursor))
                )
                line_index[row] = line
                row += 1
            cursor = line_end + 1
            line += 1
    columns = [array[:row] for array in (line_index.base, label_index.base, numbers.base)]
    return *columns, [name for _, name in labels.list_tokens()]
