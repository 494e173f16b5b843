"""Response selection for FAQs and scripts: the intent classifier, slots and the dialogue policy."""
