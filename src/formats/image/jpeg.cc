// jpeglib.h needs FILE and size_t to be declared first.
#include <cstdio>

#include <jpeglib.h>

#include <jerror.h>

#include <algorithm>
#include <csetjmp>
#include <vector>

#include "base/fail.h"
#include "base/interrupt.h"
#include "base/memory.h"
#include "formats/image/decoders.h"
#include "formats/image/orientation.h"

namespace hr {
namespace {

// Each scan of a progressive file is a pass over the whole image. Real files have about ten.
constexpr int kMaxJpegScans = 500;
constexpr int kExifMarker = JPEG_APP0 + 1;
constexpr int64_t kCmykChannels = 4;

// libjpeg reports an error by calling a handler that must not return. Here that handler jumps back to `call`,
// which throws. So nothing between the two may have a destructor.
class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  Tensor decode(std::string_view bytes) {
    call([&] {
      jpeg_create_decompress(&state_);
      state_.progress = &progress_;
      jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
      jpeg_set_marker_processor(&state_, kExifMarker, on_exif);
      jpeg_read_header(&state_, /*require_image=*/TRUE);
    });
    const int64_t height = state_.image_height;
    const int64_t width = state_.image_width;
    // For a progressive file, libjpeg holds a coefficient for each sample.
    expect_room(height * width * (state_.num_components * sizeof(JCOEF) + kRgbChannels));
    const bool is_cmyk = state_.num_components == kCmykChannels;
    state_.out_color_space = is_cmyk ? JCS_CMYK : JCS_RGB;
    call([&] { jpeg_start_decompress(&state_); });

    Tensor image = Tensor::empty(DType::kUInt8, {height, width, kRgbChannels});
    std::vector<uint8_t> cmyk_row(is_cmyk ? width * kCmykChannels : 0);
    for (int64_t y = 0; y < height; ++y) {
      uint8_t* rgb_row = image.mutable_values<uint8_t>().data() + y * width * kRgbChannels;
      JSAMPROW row = is_cmyk ? cmyk_row.data() : rgb_row;
      call([&] { jpeg_read_scanlines(&state_, &row, 1); });
      if (is_cmyk) cmyk_to_rgb(cmyk_row.data(), rgb_row, width);
      poll_after(width);
    }
    return turned_upright(image, exif_);
  }

 private:
  template <class Step>
  void call(const Step& step) {
    if (setjmp(on_failure_) != 0) throw_error();
    step();
  }

  [[noreturn]] void throw_error() {
    if (state_.input_scan_number > kMaxJpegScans)
      fail<InputError>("it has more than ", kMaxJpegScans, " scans, which is the limit");
    if (errors_.msg_code == JWRN_JPEG_EOF) fail<InputError>("it is cut off");
    char message[JMSG_LENGTH_MAX] = {};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message);
    fail<InputError>("it is damaged or of an unusual kind (", printable(message), ")");
  }

  static JpegDecoder& decoder_of(j_common_ptr state) {
    return *static_cast<JpegDecoder*>(state->client_data);
  }

  [[noreturn]] static void on_error(j_common_ptr state) { std::longjmp(decoder_of(state).on_failure_, 1); }

  // After most warnings libjpeg would make up pixels, so they count as errors.
  static void on_message(j_common_ptr state, int level) {
    const bool is_warning = level < 0;
    if (!is_warning) return;
    switch (state->err->msg_code) {
      // Cameras and editors make these mistakes in files whose pixels are whole.
      case JWRN_ADOBE_XFORM:
      case JWRN_EXTRANEOUS_DATA:
      case JWRN_JFIF_MAJOR:
      case JWRN_NOT_SEQUENTIAL: return;
      default: on_error(state);
    }
  }

  static void on_progress(j_common_ptr state) {
    if (decoder_of(state).state_.input_scan_number > kMaxJpegScans) on_error(state);
  }

  // Notes the first segment in place. jpeg_save_markers would copy them all, in quadratic time.
  static boolean on_exif(j_decompress_ptr state) {
    const std::string_view rest(reinterpret_cast<const char*>(state->src->next_input_byte),
                                state->src->bytes_in_buffer);
    if (rest.size() < 2) ERREXIT(state, JWRN_JPEG_EOF);
    // The length counts its own two bytes.
    const int length = std::max(static_cast<uint8_t>(rest[0]) << 8 | static_cast<uint8_t>(rest[1]), 2);
    std::string_view& exif = static_cast<JpegDecoder*>(state->client_data)->exif_;
    if (!exif.starts_with("Exif")) exif = rest.substr(2, length - 2);
    state->src->skip_input_data(state, length);
    return TRUE;
  }

  // JPEG files hold their inks inverted, so 255 is no ink.
  static void cmyk_to_rgb(const uint8_t* cmyk, uint8_t* rgb, int64_t pixels) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      const uint8_t* inks = cmyk + pixel * kCmykChannels;
      const uint64_t black = inks[kCmykChannels - 1];
      for (int64_t channel = 0; channel < kRgbChannels; ++channel)
        rgb[pixel * kRgbChannels + channel] = scale_to_byte(inks[channel] * black, UINT8_MAX * UINT8_MAX);
    }
  }

  jpeg_decompress_struct state_ = {};
  jpeg_error_mgr errors_ = {};
  jpeg_progress_mgr progress_ = {};
  std::jmp_buf on_failure_ = {};
  std::string_view exif_;
};

}  // namespace

Tensor decode_jpeg(std::string_view bytes) { return JpegDecoder().decode(bytes); }

}  // namespace hr
