#include "Options.h"

#include <algorithm>
#include <charconv>

namespace characters {
namespace {

struct Flag {
  std::string name;
  std::variant<std::string *, int64_t *, double *> value;
  std::string help;
  int64_t least = 0, most = 1'000'000'000;
};

std::vector<Flag> flagsOf(Options &options) {
  return {
      {"--device", &options.device, "cpu, cuda, cuda:N or sim"},
      {"--steps", &options.steps, "the step to train up to"},
      {"--checkpoint", &options.checkpoint, "a safetensors file to save to, and to resume from"},
      {"--save-every", &options.saveEvery, "steps between saves", 1},
      {"--report", &options.report, "steps between lines of progress", 1},
      {"--profile", &options.profile, "a file for the last step's Chrome trace; prints its table"},
      {"--sample", &options.sample, "characters to write at the end"},
      {"--prompt", &options.prompt, "what the sample starts with"},
      {"--temperature", &options.temperature, "of the sample; 0 takes the likeliest", 0, 100},
      {"--layers", &options.shape.layers, "decoder layers", 1, 256},
      {"--width", &options.shape.width, "of the model", 1, 16384},
      {"--heads", &options.shape.heads, "of attention", 1, 16384},
      {"--context", &options.shape.context, "characters in a sequence", 1, 65536},
      {"--batch", &options.batch, "sequences in a step", 1, 4096},
      {"--lr", &options.lr, "AdamW's learning rate, after 20 steps of warm-up", 0, 10},
      {"--dropout", &options.dropout, "the share that is dropped", 0, 1},
      {"--seed", &options.seed, "of the weights, batches, masks and sample"},
  };
}

nf::Status assign(const Flag &flag, std::string *value, const std::string &text) {
  *value = text;
  return {};
}

template <typename Number>
nf::Status assign(const Flag &flag, Number *value, const std::string &text) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), *value);
  if (error == std::errc() && end == text.data() + text.size() &&
      *value >= static_cast<Number>(flag.least) && *value <= static_cast<Number>(flag.most))
    return {};
  return nf::invalidArgument(
      flag.name + " takes a " + (std::is_integral_v<Number> ? "whole " : "") + "number from " +
      std::to_string(flag.least) + " to " + std::to_string(flag.most) + ", not '" + text + "'");
}

std::string textOf(const std::string *value) { return *value; }

template <typename Number>
std::string textOf(const Number *value) {
  std::array<char, 32> digits;
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), *value).ptr};
}

} // namespace

nf::Result<Options> Options::parse(std::span<char *const> words) {
  Options options;
  const std::vector<Flag> flags = flagsOf(options);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = words[i], name = word.substr(0, word.find('='));
    if (word == "--help" || word == "-h")
      return Options{.wantsHelp = true};
    if (!word.starts_with("--") && options.text.empty()) {
      options.text = word;
      continue;
    }
    const auto flag = std::ranges::find(flags, name, &Flag::name);
    if (flag == flags.end())
      return nf::invalidArgument("'" + word + "' is not an option");
    if (word == name && ++i == words.size())
      return nf::invalidArgument(name + " needs a value");
    const std::string text = word == name ? words[i] : word.substr(name.size() + 1);
    NF_TRY(std::visit([&](auto *value) { return assign(*flag, value, text); }, flag->value));
    options.given.insert(name);
  }
  if (options.text.empty())
    return nf::invalidArgument("name a text file to train on");
  return options;
}

std::string Options::usage() {
  std::string text = "usage: example-characters TEXT_FILE [OPTION VALUE]...\n";
  for (Options defaults; const Flag &flag : flagsOf(defaults)) {
    const std::string usual = std::visit([](auto *value) { return textOf(value); }, flag.value);
    text += "  " + flag.name + std::string(15 - flag.name.size(), ' ') + flag.help +
            (usual.empty() ? "\n" : " (" + usual + ")\n");
  }
  return text;
}

} // namespace characters
