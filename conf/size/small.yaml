width: 128
ffn_width: 512
heads: 4
encoder_layers: 3
decoder_layers: 3
