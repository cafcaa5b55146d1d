file(READ library.fuse library)
configure_file(LibraryText.cpp.in LibraryText.cpp @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS library.fuse)

nf_add_library(NFFrontend MLIR
  SOURCES Advice.cpp Annotations.cpp Broadcast.cpp Builtins.cpp BuiltinsAttention.cpp
          BuiltinsElementwise.cpp BuiltinsNorms.cpp BuiltinsRandom.cpp BuiltinsReductions.cpp BuiltinsShapes.cpp
          BuiltinsLosses.cpp Caches.cpp Emitter.cpp Evaluator.cpp Gather.cpp
          ExpressionParser.cpp Import.cpp Indexing.cpp Lexer.cpp Loops.cpp MatrixProduct.cpp Operators.cpp
          Parameters.cpp Parser.cpp Resolver.cpp Seeds.cpp Source.cpp SourceText.cpp States.cpp
          Trial.cpp Value.cpp WrittenGradient.cpp ${CMAKE_CURRENT_BINARY_DIR}/LibraryText.cpp
  DEPS NFDialect)
