"""The CBOW network, its training datasets, and its two training engines (gensim and exact).

An *entity* is what the network embeds: a user or an item. A *profile* is a weighted set of
entities: the users of one item, or the items of one user. In word2vec terms, entities are the
vocabulary and profiles are the documents. Profiles are the rows of a CSR matrix.
"""
