#include "formats/table/csv_reader.h"

#include <algorithm>
#include <new>

#include "base/interrupt.h"

namespace hr {
namespace {

// The text has no NUL, so with this as the quote character nothing is quoted.
constexpr char kNoQuoteCharacter = '\0';
// libcsv grows its buffer for a cell by a fixed step.
constexpr size_t kCellBufferStep = 64 << 10;

bool is_blank_character(char letter) { return letter == ' ' || letter == '\t'; }

std::string_view without_blanks(std::string_view cell) {
  while (!cell.empty() && is_blank_character(cell.front())) cell.remove_prefix(1);
  while (!cell.empty() && is_blank_character(cell.back())) cell.remove_suffix(1);
  return cell;
}

}  // namespace

size_t CsvRow::filled_width() const {
  size_t width = cells.size();
  while (width > 0 && cells[width - 1].empty()) --width;
  return width;
}

CsvReader::CsvReader(std::string_view text, char separator, CsvPosition start)
    : text_(text), separator_(separator), position_(start) {
  start_parser(CSV_QUOTE);
}

CsvReader::~CsvReader() { csv_free(&parser_); }

CsvRow* CsvReader::next() {
  while (position_.offset < text_.size() && !unclosed_quote_line_) {
    read_row();
    if (is_row_complete_ && row_.filled_width() > 0) return &row_;
  }
  return nullptr;
}

// Strict, since otherwise libcsv answers a stray quotation mark by joining the rows that follow it.
void CsvReader::start_parser(char quote) {
  csv_free(&parser_);
  csv_init(&parser_, CSV_STRICT | CSV_REPALL_NL);
  csv_set_delim(&parser_, separator_);
  csv_set_quote(&parser_, quote);
  csv_set_blk_size(&parser_, kCellBufferStep);
}

// Gives the line without its ending.
std::string_view CsvReader::take_line() {
  const std::string_view rest = text_.substr(position_.offset);
  size_t length = 0;
  while (length < rest.size() && rest[length] != '\n' && rest[length] != '\r') ++length;
  const size_t ending = rest.substr(length).starts_with("\r\n") ? 2 : 1;
  position_.offset += std::min(length + ending, rest.size());
  ++position_.line;
  poll_after(static_cast<int64_t>(length + ending));
  return rest.substr(0, length);
}

// False if the line has a quotation mark where CSV allows none.
bool CsvReader::parse_line(std::string_view line) {
  for (const std::string_view part : {line, std::string_view("\n")}) {
    const size_t parsed = csv_parse(&parser_, part.data(), part.size(), on_cell, on_row_end, this);
    if (callback_error_) std::rethrow_exception(callback_error_);
    if (parsed == part.size()) continue;
    if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
    return false;
  }
  return true;
}

void CsvReader::read_row() {
  row_.line = position_.line;
  row_.cells.clear();
  is_row_complete_ = false;
  const std::string_view first_line = take_line();
  if (!parse_line(first_line)) {
    // Its quotation marks are ordinary text, as in a title or in the inches of `width (")`.
    row_.cells.clear();
    start_parser(kNoQuoteCharacter);
    parse_line(first_line);
    start_parser(CSV_QUOTE);
  }
  // A quoted cell may hold line breaks.
  while (!is_row_complete_ && position_.offset < text_.size()) {
    if (!parse_line(take_line())) break;
  }
  if (!is_row_complete_) unclosed_quote_line_ = row_.line;
}

void CsvReader::on_cell(void* data, size_t size, void* self) noexcept {
  CsvReader& reader = *static_cast<CsvReader*>(self);
  if (size == 0 && reader.separator_ == ' ') return;
  try {
    reader.row_.cells.emplace_back(without_blanks({static_cast<const char*>(data), size}));
  } catch (...) {
    reader.callback_error_ = std::current_exception();
  }
}

void CsvReader::on_row_end(int /*terminator*/, void* self) noexcept {
  static_cast<CsvReader*>(self)->is_row_complete_ = true;
}

}  // namespace hr
