import { send } from "../../api/client";
import { useGet, usePage } from "../../api/queries";
import type { Schema } from "../../api/types";
import { Card, Facts } from "../../parts/Card";
import { Opener } from "../../parts/Dialog";
import { Field, type Fields, Form } from "../../parts/Form";
import { Loaded } from "../../parts/Loaded";
import { type Column, Table } from "../../parts/Table";
import { books } from "../../text/books";
import { t, word } from "../../text/language";
import { decimalMoney } from "../../text/money";
import { UNKNOWN } from "../../text/numbers";
import { when } from "../../text/time";
import { unitName } from "../../text/unitNames";
import { DECIMAL, PriceForm } from "./PriceForm";
import { UpdateCatalogue } from "./UpdateCatalogue";

type Price = Schema["PriceItem"];

export function Prices() {
  const { query, paging } = usePage("/v1/prices", {});
  const rate = (
    name: "input" | "output" | "cache_read" | "cache_write",
    minor = false,
  ): Column<Price> => ({
    title: word(name),
    value: (price) => price[name],
    cell: (price) => (price[name] == null ? UNKNOWN : decimalMoney(price[name])),
    numeric: true,
    minor,
  });
  const terms = (price: Price) =>
    [
      price.provider,
      price.tier,
      price.same_as && t("As {model}", { model: price.same_as }),
      ...Object.entries(price.units ?? {}).map(
        ([unit, rate]) => `${unitName(unit)} ${decimalMoney(rate)}`,
      ),
      price.multiplier && `× ${price.multiplier}`,
      price.long_context?.length && t("Long context"),
    ]
      .filter(Boolean)
      .join(" · ");
  return (
    <>
      <Card
        title={t("Your prices")}
        note={t(
          "For a million tokens, in every org. A new price changes nothing that is already booked.",
        )}
        actions={
          <Opener label={t("Add a price")} kind="primary">
            {(close) => <PriceForm submit={t("Save")} done={close} />}
          </Opener>
        }
      >
        <Loaded query={query}>
          {({ items }) => (
            <Table<Price>
              csv="prices"
              label={t("Your prices")}
              rows={items}
              paging={paging}
              empty={t("There are none, so the catalogue prices every call.")}
              columns={[
                { title: t("Model"), value: (price) => price.model },
                {
                  title: t("In force from"),
                  value: (price) => price.effective_from,
                  cell: (price) => when(price.effective_from, "date"),
                  minor: true,
                },
                { title: t("Terms"), value: terms, minor: true },
                rate("input"),
                rate("cache_read", true),
                rate("cache_write", true),
                rate("output"),
              ]}
            />
          )}
        </Loaded>
      </Card>
      <Catalogue />
    </>
  );
}

function Catalogue() {
  const query = useGet("/v1/prices/catalogue", {});
  const dollarIn =
    books.currency !== "USD" && t("One US dollar in {currency}", { currency: books.currency });
  const providers = Object.entries(query.data?.providers ?? {});
  function save(field: Fields) {
    const given = [
      ...providers.map(([id]) => [id, field(`of ${id}`)]),
      [field("provider").trim(), field("its")],
    ];
    return send("PUT", "/v1/prices/catalogue", {
      multiplier: field("multiplier"),
      exchange_rate: field("rate") || null,
      providers: Object.fromEntries(
        given
          .filter(([, multiplier]) => multiplier)
          .map(([id, multiplier]) => [id, { multiplier }]),
      ),
    });
  }
  const labelOf = (provider: string) => t("Multiplier for {provider}", { provider });
  return (
    <Card
      title={t("The catalogue")}
      note={t("Providers' list prices, for models with no price of yours.")}
      actions={
        query.data && (
          <>
            <UpdateCatalogue />
            <Opener label={t("Edit")} title={t("The catalogue")}>
              {(close) => (
                <Form submit={t("Save")} action={save} done={close}>
                  <Field
                    {...DECIMAL}
                    label={t("Multiplier")}
                    name="multiplier"
                    required
                    defaultValue={query.data.multiplier}
                  />
                  {dollarIn && (
                    <Field
                      {...DECIMAL}
                      label={dollarIn}
                      name="rate"
                      defaultValue={query.data.exchange_rate ?? ""}
                    />
                  )}
                  {providers.map(([id, terms]) => (
                    <Field
                      {...DECIMAL}
                      key={id}
                      label={labelOf(id)}
                      name={`of ${id}`}
                      defaultValue={terms.multiplier}
                    />
                  ))}
                  <div className="pair">
                    <Field
                      label={t("A provider with a discount")}
                      name="provider"
                      placeholder="anthropic"
                    />
                    <Field
                      {...DECIMAL}
                      label={t("What remains of its prices")}
                      name="its"
                      placeholder="0.85"
                    />
                  </div>
                </Form>
              )}
            </Opener>
          </>
        )
      }
    >
      <Loaded query={query}>
        {({ multiplier, exchange_rate }) => (
          <Facts
            facts={[
              [t("Multiplier"), multiplier],
              ...providers.map(([id, terms]): [string, string] => [labelOf(id), terms.multiplier]),
              ...(dollarIn
                ? [
                    [dollarIn, exchange_rate ?? t("Not set, so the catalogue is not used")] as [
                      string,
                      string,
                    ],
                  ]
                : []),
            ]}
          />
        )}
      </Loaded>
    </Card>
  );
}
