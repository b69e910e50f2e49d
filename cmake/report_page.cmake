# Puts the report's style and scripts inside its page, and the page inside a C++ file.
set(folder ${PROJECT_SOURCE_DIR}/src/profile/report)
file(READ ${folder}/page.html page)
foreach(part style.css common.js tables.js pipeline.js roofline.js timeline.js)
  file(READ ${folder}/${part} text)
  string(REPLACE "/*${part}*/" "${text}" page "${page}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/${part} ${folder}/page.html)
endforeach()
set(report_page ${PROJECT_BINARY_DIR}/report_page.cc)
file(WRITE ${report_page}.new
  "namespace hr::profile {\nextern const char* const kReportPage = R\"page(${page})page\";\n}\n")
file(COPY_FILE ${report_page}.new ${report_page} ONLY_IF_DIFFERENT)
