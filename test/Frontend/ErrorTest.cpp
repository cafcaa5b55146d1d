// Each mistake is found with no arguments, at its place, with a hint.
#include "normfuse/Frontend/Source.h"

#include <gmock/gmock.h>

using namespace nf;
using testing::HasSubstr;
using testing::StartsWith;

namespace {

/// `$` marks the place of the error in `text`.
struct Mistake {
  std::string text, message, hint;
};

void expectFound(const Mistake &mistake) {
  SCOPED_TRACE(mistake.text);
  std::string text = mistake.text;
  const size_t mark = text.find('$');
  ASSERT_NE(mark, std::string::npos);
  text.erase(mark, 1);
  const auto line = 1 + std::count(text.begin(), text.begin() + mark, '\n');
  const size_t column = mark - (line == 1 ? 0 : text.rfind('\n', mark - 1) + 1) + 1;

  const Result<Source> source = Source::parse(text, "a.fuse");
  ASSERT_FALSE(source.ok());
  const std::string &message = source.status().message();
  const std::string heading = message.substr(0, message.find('\n'));
  EXPECT_EQ(source.status().code(), StatusCode::InvalidSource);
  EXPECT_THAT(heading, StartsWith("a.fuse:" + std::to_string(line) + ":" + std::to_string(column) +
                                  ": error: "));
  EXPECT_THAT(heading, HasSubstr(mistake.message));
  ASSERT_THAT(message, HasSubstr("^\nhint: "));
  EXPECT_THAT(message.substr(message.find("\nhint: ")), HasSubstr(mistake.hint));
}

void expectFound(std::initializer_list<Mistake> mistakes, const std::string &prefix = "") {
  for (const Mistake &mistake : mistakes)
    expectFound({prefix + mistake.text + "\n", mistake.message, mistake.hint});
}

const std::string kBody = "def f(x: Tensor[N, D], w: Tensor[D], v: Tensor[E], a: float):\n    ";
const std::string kReturn = kBody + "return ";

TEST(Errors, ShowTheLineACaretAndTheCause) {
  const Result<Source> source = Source::parse(
      "def f(x: Tensor[N, D]):\n    return x * rsqrt(mean(x * x, -1))\n", "norms.fuse", 2);
  EXPECT_EQ(source.status().message(),
            "norms.fuse:3:14: error: cannot broadcast [N] against [N, D]\n"
            "    return x * rsqrt(mean(x * x, -1))\n"
            "             ^\n"
            "hint: axes line up from the last, so a reduction must keep its axes\n"
            "norms.fuse:3:22: note: this reduction drops its axes; pass keepdims=True\n"
            "    return x * rsqrt(mean(x * x, -1))\n"
            "                     ^");
}

TEST(Errors, CountColumnsInCharactersWhateverTheLineEnds) {
  const Result<Source> source = Source::parse("\xEF\xBB\xBF"
                                              "def f(größe: Tensor[N]):\r\n\treturn größe + y\r\n",
                                              "a.fuse");
  EXPECT_THAT(source.status().message(), StartsWith("a.fuse:2:17: error: unknown name 'y'\n"
                                                    "\treturn größe + y\n"
                                                    "\t               ^\n"));
}

TEST(Errors, InCharactersAndTokens) {
  expectFound({{"x $× 2", "U+00D7", "'*'"},
               {"$2x", "not a number", "a product needs"},
               {"$1j", "complex", ""},
               {"exp$(x", "never closed", "')'"},
               {"x[0$)", "does not match", "']'"},
               {"gelu(x, $'tanh)", "never closed", ""},
               {"x $\xFF", "UTF-8", ""}},
              kReturn);
  expectFound({{"y = x\n      $return y", "indented more", ""},
               {"y = x\n  $return y", "matches no enclosing block", ""},
               {"y = x\n\t$return y", "tabs and spaces", ""}},
              kBody);
}

TEST(Errors, SayWhatToWriteForOtherPython) {
  expectFound({{"$while a: pass", "'while' is not supported", "range"},
               {"$assert D > 1", "'assert'", "annotations"},
               {"$x[0] = 1", "only a State", "where"},
               {"$def g(): pass", "inside another", "top level"},
               {"$exp(x)", "not used", "in place"},
               {"$return", "needs a value", ""}},
              kBody);
  expectFound({{"$np.exp(x)", "no modules", "'exp' with no prefix"},
               {"x.$mean(-1)", "no methods", "mean(x, ...)"},
               {"x.$shpae", "unknown attribute", "'shape'"},
               {"$lambda y: y", "'lambda'", "def"},
               {"[x $for i in range(2)]", "comprehensions", "+="},
               {"$cat((x, x), 0)", "unknown function", "concat"},
               {"sum(x, $dim=1)", "no parameter 'dim'", "'axis'"},
               {"x $^ 2", "does not apply", "'**'"},
               {"0 $< x < 1", "chained", "&"},
               {"$x > 0 and x < 1", "known at compile time", "'&'"},
               {"x if $a > 0 else -x", "known at compile time", "where"},
               {"$max(x, 0.5)", "takes a tensor and its axes", "maximum"},
               {"x[$x > 0]", "found a mask", "where"},
               {"x $// 2", "does not apply", "take integers"},
               {"(x > 0) $+ (x < 1)", "does not apply", "'|'"},
               {"layer_norm(x, $(D,))", "found a tuple", "axis="},
               {"cast(x, $'f16')", "found a string", "no quotes"}},
              kReturn);
  expectFound({{"$import numpy", "'import'", "no import"},
               {"$@jit\ndef f(): pass", "the only decorator", ""},
               {"$class A: pass", "'class'", "functions"}});
}

TEST(Errors, InNamesAndCalls) {
  expectFound({{"$sigmod(x)", "unknown function 'sigmod'", "'sigmoid'"},
               {"x if True else $nothing", "unknown name", "parameter"},
               {"$exp", "is a function", "exp(x)"},
               {"$a(x)", "is a value", "'*'"},
               {"exp(x, $x)", "too many", "exp(x)"},
               {"$softmax(x)", "needs 'axis'", ""},
               {"sum(x, 0, $axis=1)", "given twice", ""},
               {"gelu(x, $'fast')", "\"none\" or \"tanh\"", ""},
               {"$f(x, w, v, a)", "recursion", "range"}},
              kReturn);
  expectFound({{"y = $y + 1", "has no value here", ""},
               {"$y, z = x", "cannot unpack", "index a tensor"},
               {"$y, z = x, x, x", "3 values into 2 names", ""},
               {"for row in $3: pass", "a range, a tuple, or a tensor", ""}},
              kBody);
  expectFound({{"def $f(x: Tensor[N]):\n y = x", "without a 'return'", ""},
               {"def f(): return 1\ndef $f(): return 2", "defined twice", ""},
               {"def f(): return g()\ndef g(): return $f()", "through 'g'", ""},
               {"def relu(x: Tensor[N]): return $relu(x)", "recursion", "hides the built-in"},
               {"A = $B\nB = 1", "unknown name", "before it is used"},
               {"A = 1 $/ 0", "division by zero", "inf"},
               {"A = $relu(1)", "not known at compile time", ""}});
}

TEST(Errors, InSignatures) {
  expectFound({{"$x): return x", "no annotation", "Tensor"},
               {"x: $Tensr[N]): return x", "unknown annotation", "'Tensor'"},
               {"x: $Tensor): return x", "needs its sizes", "[...]"},
               {"x: Tensor[..., N, $...]): return x", "only one", ""},
               {"x: Tensor[N, $-1]): return x", "not a size", ""},
               {"x: Tensor[N $/ 2]): return x", "integer", "'//'"},
               {"x: Tensor[N, $f32]): return x", "no element type", ""},
               {"x: $Tensor[H * W]): return x", "cannot be worked out", ""},
               {"x: $Tensor[D // 2]): return x", "cannot be worked out", ""},
               {"x: Tensor[$a], a: float): return x", "only an int", ""},
               {"x: Tensor[N] = $1): return x", "default", "None"},
               {"n: int = $1.5): return n", "default", ""},
               {"n: int, $n: int): return n", "two parameters", ""}},
              "def f(");
}

TEST(Errors, InSizes) {
  expectFound({{"x $* v", "cannot broadcast [E] against [N, D]", "E meets D"},
               {"x $+ x.T", "cannot broadcast", ""},
               {"x $- mean(x, -1)", "[N] against [N, D]", "keepdims=True"},
               {"concat((w, w)) $* w", "cannot broadcast", ""},
               {"rms_norm(x, $v)", "[E] against [N, D]", ""},
               {"rms_norm(w, $x)", "cannot broadcast [N, D] to [D]", ""},
               {"sum(x, $2)", "no axis 2 in [N, D]", "-2 to 1"},
               {"sum(x, $(1, -1))", "twice", ""},
               {"transpose(x, $(0,))", "each axis", ""},
               {"$concat((x, x.T))", "cannot join [N, D] and [D, N]", ""},
               {"$reshape(w, (D + 1,))", "cannot reshape [D] to [D + 1]", ""},
               {"reshape(x, $(-1, -1))", "only one", ""},
               {"reshape(x, $(N, D / 2, 2))", "expected an integer", "'//'"},
               {"w[$D]", "out of range", ""},
               {"x[$0, 0, 0]", "3 indices", ""},
               {"x[$::0]", "step", ""},
               {"x.shape[$2]", "out of range", ""},
               {"x$[(None,) * 7]", "9 axes", ""}},
              kReturn);
  expectFound({{"def f(x: Tensor[..., D]): return x $- mean(x, -1)", "broadcast", "keepdims"},
               {"def f(x: Tensor[4, D]): return x $- mean(x, -1)", "broadcast", "keepdims"},
               {"def f(x: Tensor[N, D], n: int): return x * n $- max(x, 1)", "broadcast", ""}});
}

TEST(Errors, InACallPointAtTheArgumentOrLeadBackToTheCall) {
  const std::string g = "def g(x: Tensor[..., K], w: Tensor[K], n: int = -1): return sum(x, n)\n";
  expectFound({{"g(x, $v)", "'w' must be [D], but is [E]", "Tensor[K]"},
               {"g(x, $x)", "'w' cannot be a tensor [N, D]", "1 axis"},
               {"g(x, $None)", "expected Tensor[K] for 'w'", ""},
               {"g(x, w, $a)", "expected int for 'n'", ""}},
              g + kReturn);
  expectFound({"def g(x: Tensor[K], n: int): return sum(x, $n)\n" + kReturn + "g(w, 1)",
               "no axis 1", "a.fuse:3:12: note: in this call of 'g'"});
}

TEST(Errors, InNorms) {
  expectFound({{"rms_norm(x, $1e-6)", "a tensor or None", "eps="},
               {"rms_norm(x, $a)", "a tensor or None", "eps="},
               {"layer_norm(x, $D)", "a tensor or None", "no shape"},
               {"group_norm($w, 1)", "at least 2 axes", "[N, C, ...]"},
               {"instance_norm($x)", "at least 3 axes", ""},
               {"group_norm(x, $0)", "0 groups", ""},
               {"group_norm(x, 2, $v)", "each channel, [D], found [E]", "axis 1"},
               {"group_norm(x, 2, beta=$x)", "each channel", ""},
               {"group_norm(x, 2, eps=$0)", "must be positive", ""},
               {"$group_norm(reshape(x, (-1, 30)), 7)", "30 channels do not divide into 7", ""},
               {"batch_norm(x, $None, None)", "a running statistic", ""},
               {"batch_norm(x, $w, w, training=True)", "expected a State", "State[C]"},
               {"$batch_norm(w[None], None, None, training=True)", "more than 1 value", ""}},
              kReturn);
}

TEST(Errors, InUpdatesOfStates) {
  expectFound({{"$s = s * 2", "does not update the State 's'", "s[...] = value"},
               {"s[...] = $x", "cannot broadcast [N, D] to [D]", ""},
               {"s[$::2] = 0", "step", ""},
               {"v = s[1:]; $v += 1", "a view of 's'", ""},
               {"v = s[1:]; s += 1; return $v * 2", "from before its update", "view * 1"},
               {"bump($x[0])", "expected State[K]", ""},
               {"return batch_norm(x, s, $s, training=True)", "share a State", ""}},
              "def bump(s: State[K]): s += 1\ndef f(x: Tensor[N, D], s: State[D]):\n    ");
}

TEST(Errors, InWrittenGradients) {
  const std::string f = "\ndef f(x: Tensor[N, D], w: Tensor[D], a: float, s: State[D]): return x\n";
  const std::string g = "@custom_gradient(g)" + f + "def g(dy: Tensor[N, D], ";
  expectFound({{"@custom_gradient($g)" + f, "unknown function 'g'", ""},
               {"@custom_gradient($g)" + f + "def g(x: Tensor[N, D]): return x", "takes no", ""},
               {"@custom_gradient($g)" + f + "def g(dy: Tensor[N, D], dz: Tensor[N, D]): return dy",
                "returns 1 tensor, but 'g' takes the gradients of 2", ""},
               {g + "x: Tensor[N, D], $y: float): return x", "'f' has no parameter 'y'", ""},
               {g + "w: Tensor[D]): return $dy", "expected 2 gradients", "x, w"},
               {g + "w: Tensor[D]): return $w, dy", "of 'x' must be [N, D], but is [D]", "order"},
               {g + "w: Tensor[D]): return $dy, w, 1, None", "'a' has no gradient", "None"},
               {g + "s: State[D]):\n $s += 1\n return dy, None", "cannot update 's'", ""}});
}

TEST(Errors, InImports) {
  expectFound({{"from $torch import exp", "only normfuse.library", ""},
               {"from normfuse.library import $lama_rms_norm", "has no", "'llama_rms_norm'"},
               {"from normfuse.library import $rms_norm", "has no", "built-in"},
               {"from normfuse.library import l2_norm as $f\ndef f(): return 1", "twice", "'as'"},
               {"from normfuse.library import *\n" + kReturn + "t5_rms_norm(x, $v)",
                "'w' must be [D], but is [E]", ""}});
}

TEST(Errors, InTheLibraryShowItsLineAndThenTheCall) {
  const Result<Source> source =
      Source::parse("from normfuse.library import group_norm_silu\n"
                    "def f(x: Tensor[N, 30]): return group_norm_silu(x, 7)",
                    "a.fuse");
  EXPECT_THAT(source.status().message(),
              testing::ContainsRegex("^normfuse.library:[0-9]+:17: error: 30 channels.*\n"
                                     "    return silu.group_norm.*\n"
                                     "a.fuse:2:33: note: in this call of 'group_norm_silu'"));
}

TEST(Errors, OfSeedsAndDropout) {
  expectFound(
      {
          {"x $* s", "'*' does not apply to a tensor [N] and a seed", "add or subtract"},
          {"dropout(x, 0.5, s $* s)", "does not apply to a seed and a seed", "multiply a seed"},
          {"dropout(x, 0.5, s $// 2)", "'//' does not apply to a seed", "add or subtract"},
          {"dropout(x, 0.5, s $+ 0.5)", "a seed and the float 0.5", "integers"},
          {"exp($s)", "found a seed", "serves only dropout"},
          {"x if $s else -x", "known at compile time, found a seed", "serves only dropout"},
          {"x if s $== 0 else -x", "does not apply to a seed", "serves only dropout"},
          {"sum(x, $s)", "expected an integer for an axis, found a seed", "int parameter"},
          {"dropout(x, 0.5, $1.0)", "expected a seed or an integer", "annotate"},
          {"dropout(x, $1.5, s)", "a probability from 0 to 1, found the float 1.5", "share"},
          {"dropout(x, $float('nan'), s)", "a probability from 0 to 1", "share"},
          {"dropout(x, $x, s)", "a probability from 0 to 1, found a tensor [N]", "share"},
      },
      "def f(x: Tensor[N], s: Seed): return ");
}

TEST(Errors, AreNotRaisedForAFunctionThatSomeCallCanRun) {
  for (const char *text : {
           "def f(x: Tensor[...]): return transpose(x, (0, 2, 1))",
           "def f(x: Tensor[N, D], axis: int): return x * mean(x, axis)",
           "def f(x: Tensor[N, D], k: int): return x * reshape(x[0, :k], (k,))",
           "def f(x: Tensor[N, D], k: int): return reshape(x, (2**k, -1))",
           "def f(x: Tensor[N, D], bad: bool): return x + x.T if bad else x",
           "def f(x: Tensor[N], w: Tensor[M] | None): return x if w is None else x * w",
           "def f(x: Tensor[N, D]): return x if x.dtype == f16 else x + x.T",
           "def f(x: Tensor[N, D], s: Seed, i: Int[D]): return dropout(x @ x.T, 0.1, s)",
           "def f(x: Tensor[N, D]):\n mean = mean(x, 0)\n return x - mean",
           "def f(x: 'Tensor[N]', w: Optional[Tensor[N]] = None) -> Tensor[N]: return x",
           "",
       })
    EXPECT_EQ(Source::parse(text, "a.fuse").status().message(), "") << text;
}

} // namespace
