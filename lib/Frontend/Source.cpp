#include "normfuse/Frontend/Source.h"

#include "Parameters.h"
#include "Parser.h"
#include "Resolver.h"
#include "Trial.h"

#include "normfuse/Support/Headroom.h"

#include "llvm/ADT/StringExtras.h"

namespace nf {

Result<Source> Source::parse(std::string text, std::string fileName, int firstLine) {
  NF_TRY(checkHeadroom());
  NF_ASSIGN(decoded, frontend::SourceText::decode(text, std::move(fileName), firstLine));
  auto file = std::make_shared<ast::File>(std::move(decoded));
  NF_TRY(frontend::parse(*file));

  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<NFDialect>();
  NF_TRY(frontend::resolve(context, *file));
  NF_TRY(frontend::tryFunctions(context, *file));
  return Source(std::move(file));
}

const std::string &Source::fileName() const { return file_->text.fileName(); }

const std::vector<FunctionDeclaration> &Source::functions() const { return file_->declarations; }

Result<const FunctionDeclaration *> Source::function(std::string_view name) const {
  std::vector<llvm::StringRef> names;
  for (const FunctionDeclaration &declaration : functions()) {
    if (declaration.name == name)
      return &declaration;
    names.emplace_back(declaration.name);
  }
  const std::string all = names.empty() ? "it has none" : "it has " + llvm::join(names, ", ");
  return invalidArgument(fileName() + " has no function " + frontend::quoted(name) + "; " +
                         frontend::suggest(name, names, all));
}

Result<std::vector<std::vector<Size>>> Source::declaredSizes(const Signature &signature) const {
  NF_ASSIGN(declaration, function(signature.function));
  return frontend::declaredSizes(file_->text, file_->functions[declaration - functions().data()],
                                 signature);
}

std::string Source::describe(int line, int column, std::string_view severity,
                             std::string_view message) const {
  return file_->text.describe({line, column}, severity, message);
}

} // namespace nf
