# The library has these compiled in, or travels with them in a wheel, so their notices go with it.
install(FILES LICENSE DESTINATION share/licenses/headrace)
foreach(package libhwy-dev libfmt-dev nlohmann-json3-dev libcli11-dev libprotozero-dev libxxhash-dev libutfcpp-dev
    libflatbuffers-dev libgemmlowp-dev libzip-dev libcsv-dev libspng-dev libjpeg62-turbo-dev libonig-dev libutf8proc-dev libre2-dev
    libboost1.81-dev libnghttp2-dev libsimdjson-dev
    # libzip needs these two.
    libbz2-1.0 libssl3)
  file(REAL_PATH /usr/share/doc/${package}/copyright notice)
  install(FILES ${notice} DESTINATION share/licenses/headrace RENAME ${package}.txt OPTIONAL)
endforeach()
