"""Function words, which queries drop. Documents keep them, so these lists can change without retokenizing.

A word that often carries the meaning stays searchable: `may` (the month), `one`, `before`, `after`, `up`,
`down`, `off`, `out`, and every negation.
"""


def word_set(*lines: str) -> frozenset[str]:
    return frozenset(word for line in lines for word in line.split())


ENGLISH = word_set(
    "a an the this that these those some any each every all both either such other another",
    "i me my mine myself we us our ours ourselves you your yours yourself yourselves",
    "he him his himself she her hers herself it its itself they them their theirs themselves",
    "what which who whom whose when where why how whether there here",
    "am is are was were be been being do does did doing have has had having",
    "will would shall should can could might must ought",
    "about across among as at between by during for from in into of on onto over",
    "per through to toward towards upon via with within",
    "and or but if so than then because although though while also",
    "very too just quite much many more most",
    "let's e.g i.e etc",
)
ENGLISH_CLITICS = ("'s", "'m", "'re", "'ve", "'d", "'ll")

_CHINESE = word_set(
    "的 地 得 之 了 着 过 所 吗 呢 吧 啊 呀 嘛 么 啦 哦 等 等等 的话",
    "我 你 您 他 她 它 我们 咱们 你们 他们 她们 它们 们 自己 其 其中 其他 其它",
    "这 那 此 该 这个 那个 这些 那些 这里 那里 这儿 那儿 这样 那样 这种 那种 这么 那么 这是 那是",
    "个 些 一个 一些 一种 一下 每 各 某",
    "什么 啥 谁 哪 哪个 哪些 哪里 哪儿 哪种 哪位 哪家 哪一 哪年 哪一年 哪天 哪一天 哪几个 什么样",
    "怎么 怎样 怎么样 怎么办 如何 为什么 为何 何 何时 何处 何地 何种 多少 多久 几 几个 几种 时候",
    "是否 是不是 有没有 能否 请问",
    "是 有 为 会 能 要 可以 就是 都 也 还 又 就 才 很 已 已经 曾 曾经 将",
    "在 于 从 向 对 把 被 给 让 由 以 跟 对于 关于 由于 为了",
    "和 与 及 或 而 并 且 但 则 以及 或者 还是 而且 并且 但是 可是 因为 所以 因此 如果 虽然 然后",
)

# jieba's dictionary is Simplified, so `standard` has to be told these words in order to cut them out.
TRADITIONAL_FUNCTION_WORDS = word_set(
    "我們 咱們 你們 他們 她們 它們 這個 那個 這些 這裡 那裡 這樣 那樣 這種 那種 這麼 那麼 一個 一種",
    "什麼 甚麼 為什麼 怎麼 怎樣 怎麼樣 哪個 哪裡 哪種 為何 何時 幾個 時候 請問 有沒有",
    "已經 曾經 對於 關於 由於 為了 還是 並且 因為 雖然 然後",
)
TRADITIONAL_NEGATIONS = word_set("沒有 無需 並非")
_TRADITIONAL_CHARACTERS = word_set("著 過 嗎 麼 們 這 該 個 誰 幾 為 會 還 將 於 從 對 給 讓 與 並 則")

_JAPANESE_PARTICLES = word_set("の は が を に へ で と も や か から まで です ですか ます")

STOP_WORDS = (
    ENGLISH
    | {word + clitic for word in ENGLISH - {"will"} for clitic in ENGLISH_CLITICS}
    | _CHINESE
    | TRADITIONAL_FUNCTION_WORDS
    | _TRADITIONAL_CHARACTERS
    | _JAPANESE_PARTICLES
)

# Only `standard-2` drops these. Those in Latin letters also show which language a text is in.
BY_LANGUAGE = {
    "german": word_set(
        "der die das den dem des ein eine einen einem einer eines ich du er sie es wir ihr mich mir dich dir",
        "uns sich mein meine meinen meinem meiner dein deine sein seine ihre unser unsere ist sind bin war",
        "waren hat habe haben hatte wird werden wurde kann muss soll und oder aber dass auch noch im am an",
        "auf aus bei mit nach von vom zu zum zur fur uber um wer was wann wo wohin wie warum welche welcher",
    ),
    "french": word_set(
        "le la les l un une des du de d je j tu il elle nous vous ils elles se s c ce cet cette ces mon ma",
        "mes ton ta tes son sa ses notre nos votre vos leur leurs est sont suis ai ont avons avez etait et",
        "ou mais que qu qui quoi quand quel quelle quels quelles comment pourquoi combien au aux en dans",
        "sur pour par avec chez",
    ),
    "spanish": word_set(
        "el la los las un una unos unas de del al yo tu ella nosotros ellos ellas se lo le les mi mis tus su",
        "sus nuestro nuestra este esta estos estas es son soy era fue estan estoy ha han he hay y o pero que",
        "quien cuando donde como cual cuales cuanto cuanta cuantos en con por para sobre desde hasta muy",
    ),
    "russian": word_set(
        "я ты он она оно мы вы они меня мне тебя тебе его ее ему ей нас нам вас вам их им мой моя мое мои",
        "моего моей наш наша этот эта это эти тот то был была было были есть будет и а но или ли же бы",
        "в во на с со к у о об от до по из за для при что кто где когда как куда почему какой какая какие",
        "сколько",
    ),
    "arabic": word_set(
        "في من إلى الى على عن مع هو هي هم أنا انا أنت نحن هذا هذه ذلك تلك الذي التي ما ماذا متى أين اين",
        "كيف كم هل أن ان كان كانت قد و أو ثم",
    ),
}
