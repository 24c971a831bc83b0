"""The manual's mappings for shops' exports, from the file to the lists."""

import json
import re
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from bpr_stream import Recommender
from bpr_stream.files.catalogue_file import CatalogueFile
from bpr_stream.settings import Settings
from tests.files.test_catalogue_file import as_csv, items_of

PAGE = (Path(__file__).parents[2] / "docs" / "catalogue.md").read_text()
OLDER = (
    "Handle,Title,Body (HTML),Vendor,Product Category,Tags,Published,Status,Option1 Value,Variant SKU,"
    "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,Image Src"
)
NEWER = (
    "URL handle,Title,Description,Vendor,Product category,Tags,Published on online store,Status,Option1 value,SKU,"
    "Inventory tracker,Inventory quantity,Continue selling when out of stock,Price,Product image URL"
)
SHOPIFY = """\
tee,Tee,BODY,Acme,Apparel > Shirts,"new, 2026",TRUE,active,S,'0042,shopify,0,deny,22.00,1.jpg
tee,,,,,,,,M,T-M,shopify,4,deny,19.50,2.jpg
tee,,,,,,,,,,,,,,3.jpg
mug,Mug,,Acme,,,true,active,Red,,shopify,0,deny,8.00,
mug,,,,,,,,Blue,,shopify,'-2,DENY,8.00,
mug,,,,,,,,,,,,,,4.jpg
cap,Cap,,Acme,,,false,active,S,C-S,shopify,0,deny,8.00,
cap,,,,,,,,M,C-M,shopify,9,deny,8.00,
hat,Hat,,Acme,,,true,draft,S,hat,shopify,9,deny,8.00,
print,Print,,Acme,,,true,active,A4,P,,0,deny,20.00,
sofa,Sofa,,Acme,,,true,active,Grey,S,shopify,0,CONTINUE,900.00,
""".replace("BODY", '"' + '<p style=""a;b"">Soft | warm</p>\n' * 3000 + '"')
WOOCOMMERCE = r"""
ID,Type,SKU,Name,Published,"Visibility in catalog","In stock?",Stock,"Regular price",Categories,Tags,Parent
10,variable,tee,"A 9\" tee",1,visible,1,,,"Pots\, Pans, Clothing > Shirts",new,
11,variation,tee-s,"Tee - S",1,visible,0,'-2,20,,,tee
12,variation,,"Tee - M",1,visible,backorder,parent,22,,,tee
21,variation,mug-red,"Mug - Red",1,visible,0,0,8,,,id:20
20,variable,,Mug,1,visible,1,,,Mugs,,
30,variable,cap,Cap,0,visible,1,,,Hats,,
31,variation,cap-s,"Cap - S",1,visible,1,,8,,,cap
40,simple,pan,Pan,1,visible,1,,30,Pans,,
50,simple,lid,Lid,-1,visible,1,,3,Pans,,
60,simple,fee,Fee,1,hidden,1,,3,,,
"""
MERCHANT = [
    ["id", "title", "availability", "price", "brand", "item group id", "product_type"],
    ["1", '"Pro" pan, 12"', "out_of_stock", "15.00 USD", "Acme", "10", "Home > Pots, Pans"],
    ["2", "Pan", "in stock", "1500.00 USD", "Acme", "10", "Home"],
    ["3", "Wok", "out_of_stock", "9.99 USD", "", "30", ""],
    ["4", "Lid", "preorder", "9.99 USD", "", "", ""],
]


def mapping(shop):
    return tomllib.loads(re.search(rf"\n{shop}[^\n]*\n\n```toml\n(.*?)```", PAGE, re.DOTALL)[1])


@pytest.fixture
def load(tmp_path):
    def load(text, settings):
        """The file, and a model that has its messages under the same mapping, as a trainer would."""
        (path := tmp_path / "export").write_text(text)
        file = CatalogueFile(path, Settings.parse(settings))
        model = Recommender(settings)
        model.update_items(json.loads(message) for batch in file.messages() for _, message in batch)
        return file, model

    return load


def listed(model):
    return {item for item, _ in model.recommend("nobody")}


@pytest.mark.parametrize("header", [OLDER, NEWER], ids=["older", "newer"])
def test_shopify(load, header):
    file, model = load(f"{header}\n{SHOPIFY}", mapping("Shopify's"))
    assert (file.rejections, file.warnings) == ({}, [])
    assert list(items_of(file)) == ["0042", "T-M", "mug#1", "mug#2", "C-S", "C-M", "hat#1", "P", "S"]
    assert items_of(file)["T-M"] == {
        "product": "tee",
        "title": "Tee",
        "brand": "Acme",
        "category": ["Apparel", "Shirts"],
        "tags": ["new", "2026"],
        "price": 19.5,
        "for_sale": True,
    }
    assert listed(model) == {"tee", "print", "sofa"}
    model.hide("T-M")
    assert listed(model) == {"print", "sofa"}


def test_shopify_as_a_dataframe_sorted_by_price(load, tmp_path):
    load(f"{OLDER}\n{SHOPIFY}", mapping("Shopify's"))
    model = Recommender(mapping("Shopify's"))
    model.update_items(pd.read_csv(tmp_path / "export").sort_values("Variant Price"))
    assert listed(model) == {"tee", "print", "sofa"}


def test_shopify_with_no_skus_or_no_quantities(load):
    text = (Path(__file__).parent / "cases" / "untracked.csv").read_text()
    assert listed(load(text, mapping("Shopify's"))[1]) == {"mug", "print", "sofa"}
    text = "Handle,Title,Published,Variant SKU,Variant Inventory Tracker,Variant Price\nmug,Mug,true,M,shopify,8\n"
    assert listed(load(text, mapping("Shopify's"))[1]) == {"mug"}


def test_a_sku_that_shopify_has_twice_stays_with_its_first_product(load):
    text = "Handle,Title,Published,Variant SKU\nmug,Mug,true,X\npan,Pan,true,X\n"
    file, model = load(text, mapping("Shopify's"))
    assert (file.products, listed(model)) == ({"X": "mug", "pan#1": "pan"}, {"mug", "pan"})
    assert any("line 3: the id 'X' is also" in warning for warning in file.warnings)


def test_shopify_with_one_item_for_each_handle(load):
    fields = {"price": {"path": "Variant Price", "join": "min"}, "for_sale": {"join": "max"}}
    settings = {"catalogue": {"item": "Handle", "fields": fields}, "lists": {"where": {"for_sale": True}}}
    file, model = load(f"{OLDER}\n{SHOPIFY}", settings)
    assert (items_of(file)["tee"]["price"], listed(model)) == (19.5, {"tee", "print", "sofa"})


@pytest.mark.parametrize(
    ("item", "products", "on_sale"),
    [
        ("ID", {"11": "10", "12": "10", "21": "20", "31": "30"}, {"10", "40"}),
        (["SKU", "ID"], {"tee-s": "tee", "12": "tee", "mug-red": "20", "cap-s": "cap"}, {"tee", "pan"}),
    ],
)
def test_woocommerce(load, item, products, on_sale):
    settings = mapping("WooCommerce's")
    settings["catalogue"]["item"] = item
    file, model = load(WOOCOMMERCE, settings)
    assert (file.rejections, file.warnings, file.products, listed(model)) == ({}, [], products, on_sale)
    first = next(iter(items_of(file).values()))
    assert (first["title"], first["category"]) == ('A 9" tee', ["Pots, Pans", "Clothing > Shirts"])


def merchant_xml(rows):
    names = [name.replace(" ", "_") for name in rows[0]]
    items = ("".join(f"<g:{k}>{cell}</g:{k}>" for k, cell in zip(names, row, strict=True) if cell) for row in rows[1:])
    body = "".join(f"<item>{item}</item>" for item in items)
    return f'<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>{body}</channel></rss>'


@pytest.mark.parametrize(
    "text",
    ["\n".join(map("\t".join, MERCHANT)), as_csv(MERCHANT, delimiter="\t"), merchant_xml(MERCHANT)],
    ids=["plain", "quoted", "xml"],
)
def test_google_merchant(load, text):
    file, model = load(text, mapping("Google Merchant's"))
    assert (file.count, file.rejections, file.warnings) == (4, {}, [])
    assert items_of(file)["1"] == {
        "title": '"Pro" pan, 12"',
        "brand": "Acme",
        "category": ["Home", "Pots, Pans"],
        "item_group_id": "10",
        "price": 15,
        "availability": "out_of_stock",
    }
    assert listed(model) == {"10", "4"}
