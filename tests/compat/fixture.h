#pragma once

#include <gmock/gmock.h>

#include <optional>

#include "compat/programs/support.h"

#define EXPECT_OK(call) EXPECT_EQ(static_cast<ge::Status>(call), ge::SUCCESS) << ge::GEGetErrorMsg()
#define ASSERT_OK(call) ASSERT_EQ(static_cast<ge::Status>(call), ge::SUCCESS) << ge::GEGetErrorMsg()
#define EXPECT_REFUSED(call, cause)                              \
  {                                                              \
    EXPECT_NE(static_cast<ge::Status>(call), ge::SUCCESS);       \
    EXPECT_THAT(ge::GEGetErrorMsg(), testing::HasSubstr(cause)); \
  }

class WithSession : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK(ge::GEInitialize({}));
    session.emplace(hr::compat::OptionMap());
  }
  void TearDown() override { ge::GEFinalize(); }

  std::optional<ge::GeSession> session;
};
