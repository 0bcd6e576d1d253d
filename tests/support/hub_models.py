"""A tiny Hugging Face model of each family, with random weights, from German into English."""

import json

import sentencepiece
import torch
import transformers
from helpers import ROOT

PIECES = ROOT / "tests/released/0.1.0/run/model/sentencepiece.model"
SHAPE = {"d_model": 16, "init_std": 0.3} | {
    f"{stack}_{key}": size
    for stack in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
}
SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
T5_PREFIX = "die "


def scored(*tokens):
    return [(token, 0.0) for token in tokens]


def pieces():
    processor = sentencepiece.SentencePieceProcessor(model_file=str(PIECES))
    return [(processor.id_to_piece(i), processor.get_score(i)) for i in range(5, len(processor))]


def vocabulary_file(folder, tokens):
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    return str(folder / "vocab.json")


def t5(folder, task="de_to_en", **config):
    vocabulary = [*scored("<pad>", "</s>", "<unk>"), *pieces()]
    tokenizer = transformers.T5Tokenizer(vocab=vocabulary, extra_ids=0)
    config |= {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    config |= {"task_specific_params": {f"translation_{task}": {"prefix": T5_PREFIX}}}
    config = transformers.T5Config(vocab_size=len(tokenizer), decoder_start_token_id=0, **config)
    return tokenizer, transformers.T5ForConditionalGeneration(config)


def untied_t5(folder):
    tokenizer, model = t5(folder, tie_word_embeddings=False, feed_forward_proj="gated-gelu")
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    return tokenizer, model


def marian(folder):
    tokens = ["</s>", "<unk>", *dict(pieces()), "<pad>"]
    files = str(PIECES), str(PIECES), vocabulary_file(folder, tokens)
    tokenizer = transformers.MarianTokenizer(*files, source_lang="de", target_lang="en")
    ids = dict.fromkeys(("pad_token_id", "decoder_start_token_id"), len(tokens) - 1)
    model = transformers.MarianMTModel(
        transformers.MarianConfig(vocab_size=len(tokens), **SHAPE, **ids)
    )
    model.get_input_embeddings().weight.data[-1] = 0
    return tokenizer, model.half()  # as many are released


def _m2m(tokenizer, size):
    config = transformers.M2M100Config(vocab_size=size, decoder_start_token_id=2, **SHAPE)
    return tokenizer, transformers.M2M100ForConditionalGeneration(config)


def m2m100(folder):
    tokens = [*SPECIALS, *dict(pieces())]
    codes = transformers.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
    tokenizer = transformers.M2M100Tokenizer(
        vocabulary_file(folder, tokens),
        str(PIECES),
        additional_special_tokens=[f"__{code}__" for code in codes],
    )
    return _m2m(tokenizer, len(tokens) + 108)  # with its languages and made-up words


def nllb(folder):
    tokens = [*SPECIALS, *sorted({*"".join(dict(pieces()))})]
    tokenizer = transformers.NllbTokenizer(vocab={x: i for i, x in enumerate(tokens)}, merges=[])
    return _m2m(tokenizer, len(tokenizer))


def _mbart(kind, count, **start):
    languages = transformers.models.mbart50.tokenization_mbart50.FAIRSEQ_LANGUAGE_CODES[:count]
    vocabulary = [*scored(*SPECIALS), *pieces(), *scored(*languages, "<mask>")]
    tokenizer = kind(vocab=vocabulary, bos_token="<s>")
    config = transformers.MBartConfig(vocab_size=len(tokenizer), **SHAPE, **start)
    return tokenizer, transformers.MBartForConditionalGeneration(config)


def mbart25(folder):
    return _mbart(transformers.MBartTokenizer, 25)


def mbart50(folder):
    return _mbart(transformers.MBart50Tokenizer, None, decoder_start_token_id=2)


FAMILIES = (t5, untied_t5, marian, m2m100, nllb, mbart25, mbart50)


def released(family, folder):
    """Save a model of that family in a new folder."""
    folder.mkdir()
    torch.manual_seed(0)
    for part in family(folder):
        part.save_pretrained(folder)
    return folder
