nf_add_library(NFSupport
  SOURCES DType.cpp Headroom.cpp Interruption.cpp Layout.cpp Size.cpp SizeFacts.cpp SizeParser.cpp)
