package com.example.shop;

import java.util.List;
import java.util.Optional;

/** The lookups that use Redis directly. The profile "levee" chooses between the two implementations. */
interface Lookups {
    Optional<Product> product(long id);

    Optional<Customer> customer(long id);

    List<ShopType> shopTypes();
}
